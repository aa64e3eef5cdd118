"""The precisions that can repair themselves, by leaving out the nodes that break the gate."""

from routetune.routes.route import Route

WEIGHT_BITS = {"int8-weights": 8, "int4-weights": 4}
DYNAMIC = "int8-dynamic"
REPAIRED = {
    "fp16": "mixed",
    "int8": "mixed-int8",
    "int8-dynamic": "mixed-int8-dynamic",
    "fp8": "mixed-fp8",
}


def repaired(route: Route) -> Route:
    """The route in the form of its precision that repairs itself."""
    return Route({**route, "precision": REPAIRED[route["precision"]]})
