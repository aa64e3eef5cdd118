"""What can be wrong with routes."""

from routetune.configs.errors import InputError


class RouteError(InputError):
    """A route expression is broken, or asks for what is not on offer."""

    option = "routes"
