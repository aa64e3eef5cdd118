from support.device_memory import memory  # noqa: F401
