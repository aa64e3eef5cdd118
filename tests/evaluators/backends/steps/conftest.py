from support.steps import bench, on_host  # noqa: F401
