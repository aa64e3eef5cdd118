"""The rewrite stage of a route, as plain data."""

from dataclasses import dataclass, replace

# What a model that is too old for its back end is brought to.
UPGRADED_OPSET = 13
WEIGHT_BITS = {"int8-weights": 8, "int4-weights": 4}


@dataclass(frozen=True)
class Recipe:
    rewrites: tuple[str, ...] = ()
    precision: str = "fp32"
    """fp32, fp16, bf16, int8, fp8, or one of `WEIGHT_BITS`."""
    float_base: str = "fp32"
    """The type of what is left unquantized."""
    cpu: bool = False
    keep: tuple[str, ...] = ()
    """Nodes that `precision` must leave alone."""
    refused: tuple[str, ...] = ()
    """Operators that the back end has only in fp32."""
    opset: int = 0
    """The oldest that will do."""
    float_sums: bool = False
    """For 8 bits on a CPU: biases and residual sums stay floats, as in some stored trials."""

    @property
    def quantizes(self) -> bool:
        return self.is_8_bit or self.precision in WEIGHT_BITS

    @property
    def is_8_bit(self) -> bool:
        return self.precision in ("int8", "fp8")

    @property
    def changes_nothing(self) -> bool:
        return not self.rewrites and not self.opset and self.precision == "fp32"

    def keeping(self, nodes: frozenset[str] | tuple[str, ...]) -> "Recipe":
        return replace(self, keep=tuple(sorted(nodes)))
