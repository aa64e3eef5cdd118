"""The rewrite stage of a route, as plain data."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Recipe:
    rewrites: tuple[str, ...] = ()
    precision: str = "fp32"
    """fp32, fp16, bf16, int8 or fp8."""
    float_base: str = "fp32"
    """The type of what an 8-bit precision leaves unquantized."""
    cpu: bool = False
    keep: tuple[str, ...] = ()
    """Nodes that `precision` must leave alone."""
    refused: tuple[str, ...] = ()
    """Operators that the back end has only in fp32."""

    @property
    def is_8_bit(self) -> bool:
        return self.precision in ("int8", "fp8")

    @property
    def changes_nothing(self) -> bool:
        return not self.rewrites and self.precision == "fp32"

    def keeping(self, nodes: frozenset[str] | tuple[str, ...]) -> "Recipe":
        return replace(self, keep=tuple(sorted(nodes)))
