"""Parses a route expression into a space. The grammar is in docs/routes.md."""

import re
from typing import NoReturn

from routetune.configs.errors import suggest
from routetune.routes.errors import RouteError
from routetune.routes.knobs import Catalog, Knob
from routetune.routes.route import Route
from routetune.routes.space import Axis, Product, Space

MOST_BYTES = 64 * 1024
MOST_DEPTH = 32
MOST_PRODUCTS = 256

_SPACE = re.compile(r"\s*")
_NAME = re.compile(r"-?[A-Za-z_][A-Za-z0-9_:.]*")
_VALUE = re.compile(r"[A-Za-z0-9_.-]+")
_RANGE = re.compile(r"(-?[0-9]{1,18})\s*\.\.\s*(-?[0-9]{1,18})(?=\s*\])")
_TIMES = re.compile(r"[×*]|[xX](?![A-Za-z0-9_:.=])")
_SHOWN_AROUND_ERROR = 35


def parse(text: str, catalog: Catalog) -> Space:
    """Parse an expression, or raise RouteError with the column of the mistake."""
    check_limits(text)
    return Space(tuple(_Parser(text, catalog).whole()))


def parse_route(text: str, catalog: Catalog) -> Route:
    """Parse an expression that stands for exactly one route."""
    if text.strip().lower() == "default":
        return Route()
    space = parse(text, catalog)
    if space.count != 1:
        raise RouteError(
            f"'{text}' stands for {space.count} routes. Give one value for each knob, "
            "as in precision=fp16."
        )
    return space.products[0][0]


def check_limits(text: str) -> None:
    """Refuse what is too long or too deep, which needs no catalog."""
    if len(text.encode(errors="replace")) > MOST_BYTES:
        raise RouteError("The route expression is over 64 KiB. Shorten it with ranges or groups.")
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth > MOST_DEPTH:
            _fail(text, position, f"It nests more than {MOST_DEPTH} levels deep. Flatten it.")


def _fail(text: str, position: int, problem: str) -> NoReturn:
    start = max(0, position - _SHOWN_AROUND_ERROR)
    shown = re.sub(r"\s", " ", text[start : position + _SHOWN_AROUND_ERROR])
    raise RouteError(
        f"Bad route expression at column {position + 1}. {problem}\n"
        f"  {shown}\n  {' ' * (position - start)}^"
    )


class _Parser:
    """A recursive descent parser. Each rule gives the products that its text stands for."""

    def __init__(self, text: str, catalog: Catalog) -> None:
        self.text = text
        self.catalog = catalog
        self.position = 0

    def whole(self) -> list[Product]:
        products = self.union()
        if self.peek():
            self.fail("This ')' closes nothing. Remove it.")
        return products

    def union(self) -> list[Product]:
        products = self.product()
        while self.skip("+"):
            products += self.product()
            self.check_size(len(products))
        return list(dict.fromkeys(products))

    def product(self) -> list[Product]:
        products = self.factor()
        while self.peek() not in ("", "+", ")"):
            self.take(_TIMES)
            self.peek()
            start = self.position
            factor = self.factor()
            self.check_size(len(products) * len(factor))
            products = [self.multiply(left, right, start) for left in products for right in factor]
        return products

    def multiply(self, left: Product, right: Product, start: int) -> Product:
        taken = {axis.knob.name for axis in left.axes}
        for axis in right.axes:
            if axis.knob.name in taken:
                self.fail(
                    f"'{axis.knob.name}' appears twice in one product. List its values once, "
                    "as [a|b], or join the alternatives with +.",
                    start,
                )
        return Product(left.axes + right.axes)

    def factor(self) -> list[Product]:
        if self.skip("("):
            opened = self.position - 1
            products = self.union()
            if not self.skip(")"):
                self.fail("This '(' is never closed. Add a ')'.", opened)
            return products
        if self.skip("@"):
            return self.group()
        start = self.position
        knob = self.knob()
        if self.skip("="):
            return [Product((Axis(knob, self.choices(knob), is_written_out=True),))]
        if not knob.values:
            self.fail(
                f"'{knob.name}' has an open range. Give its values, as in {knob.name}=[1..4].",
                start,
            )
        return [Product((Axis(knob, knob.values),))]

    def group(self) -> list[Product]:
        start = self.position - 1
        name = self.expect(_NAME, "a group's name")
        groups = {known.lower(): text for known, text in self.catalog.groups.items()}
        if name.lower() not in groups:
            hint = suggest(name, self.catalog.groups)
            self.fail(f"Unknown group '@{name}'.{hint} `tune knobs` lists them.", start)
        text = groups[name.lower()]
        return _Parser(text, self.catalog).whole() if text else [Product()]

    def knob(self) -> Knob:
        start = self.position
        name = self.expect(_NAME, "a knob's name")
        knobs, refusals = self.catalog.knobs, self.catalog.refusals
        if found := knobs.get(name):
            return found
        for known, knob in knobs.items():
            if known.lower() == name.lower():
                return knob
        if why := refusals.get(name) or refusals.get("-" if name[0] == "-" else name.lower()):
            self.fail(f"'{name}' is not on offer: {why}. Leave it out.", start)
        hint = suggest(name, [*knobs, *(known for known in refusals if "=" not in known)])
        self.fail(f"Unknown knob '{name}'.{hint} `tune knobs` lists them.", start)

    def choices(self, knob: Knob) -> tuple[str, ...] | range:
        if not self.skip("["):
            return (self.value(knob),)
        opened = self.position - 1
        choices = self.integer_range(knob) or self.listed(knob)
        if not self.skip("]"):
            if not self.peek():
                self.fail("This '[' is never closed. Add a ']'.", opened)
            self.fail("Expected '|' before another value, or ']' to end the list.")
        return choices

    def listed(self, knob: Knob) -> tuple[str, ...]:
        values = [self.value(knob)]
        while self.skip("|") or self.skip(","):
            values.append(self.value(knob))
        return tuple(dict.fromkeys(values))

    def integer_range(self, knob: Knob) -> range | None:
        match = self.take(_RANGE)
        if match is None:
            return None
        numbers = range(int(match[1]), int(match[2]) + 1)
        if not numbers:
            self.fail("This range is empty. Put the smaller number first.", match.start())
        # Listed values run out after a few steps, and an open range has no gaps.
        to_check = numbers if knob.integers is None else (*numbers[:2], numbers[-1])
        for number in to_check:
            self.accept(knob, str(number), match.start())
        return numbers

    def value(self, knob: Knob) -> str:
        self.peek()
        start = self.position
        return self.accept(knob, self.expect(_VALUE, f"a value for '{knob.name}'"), start)

    def accept(self, knob: Knob, written: str, start: int) -> str:
        if (value := knob.accept(written)) is not None:
            return value
        if why := self.catalog.refusals.get(f"{knob.name}={written.lower()}"):
            problem = f"{knob.name}={written} is not on offer: {why}."
        else:
            hint = suggest(written, (*knob.values, *knob.on_request))
            problem = f"'{knob.name}' has no value '{written}'.{hint}"
        self.fail(f"{problem} It takes {knob.describe_values()}.", start)

    def check_size(self, products: int) -> None:
        if products > MOST_PRODUCTS:
            self.fail(f"It unites more than {MOST_PRODUCTS} products. List values as [a|b].")

    def peek(self) -> str:
        """Move past white space, and return the next character."""
        if match := _SPACE.match(self.text, self.position):
            self.position = match.end()
        return self.text[self.position : self.position + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        if found:
            self.position += 1
        return found

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.peek()
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match

    def expect(self, pattern: re.Pattern[str], what: str) -> str:
        if match := self.take(pattern):
            return match[0]
        self.fail(f"Expected {what}, but found {ascii(self.peek()) if self.peek() else 'the end'}.")

    def fail(self, problem: str, position: int | None = None) -> NoReturn:
        _fail(self.text, self.position if position is None else position, problem)
