"""What both servers share: their token, and their socket."""

import os
import secrets
import socket

from routetune.configs.errors import ConfigError

NO_TOKEN = "Send the server's token, as `Authorization: Bearer TOKEN`."
CHALLENGE = {"WWW-Authenticate": "Bearer"}


def take_token() -> tuple[str, bool]:
    """The token, and whether it is new. It leaves the environment, which workers would inherit."""
    preset = os.environ.pop("ROUTETUNE_TOKEN", "").strip()
    if not (preset.isascii() and preset.isprintable()):
        raise ConfigError("ROUTETUNE_TOKEN must fit in a header. Use printable ASCII only.")
    return preset or secrets.token_urlsafe(24), not preset


def has_token(authorization: str, token: str) -> bool:
    """Whether this value of the Authorization header holds the token."""
    scheme, _, given = authorization.partition(" ")
    is_same = secrets.compare_digest(given.strip().encode(), token.encode())
    return is_same and scheme.lower() == "bearer"


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """A socket that takes connections, and its URL."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error}. Change --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    shown = f"[{host}]" if ":" in host else host
    return listener, f"http://{shown}:{listener.getsockname()[1]}"
