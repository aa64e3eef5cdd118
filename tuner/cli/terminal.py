"""Prints lines and tables: styled on a terminal, and plain when piped."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from routetune.api.wording import printable

Row = tuple[Sequence[str], str]
"""Cells, and a style for all of them."""

_WIDEST = 100
_NARROWEST_COLUMN = 12
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def line(text: str = "", style: str = "") -> None:
    """Print one line."""
    if not sys.stdout.isatty():
        sys.stdout.write(printable(text) + "\n")
        return
    from rich.console import Console
    from rich.text import Text

    Console().print(Text(printable(text), style), soft_wrap=True)


def paragraph(text: str, style: str = "", indent: str = "") -> None:
    """Print text that is wrapped to the terminal, or to 80 columns when piped."""
    for each in _wrapped(printable(text), _width(), indent, indent + "  "):
        line(each, style)


def command(label: str, text: str) -> None:
    """Print a command after its label. One that is too long is split so that it can be pasted."""
    if len(label + text) <= _width():
        line(label + text)
        return
    if label.strip():
        paragraph(label)
    lines = [" "]
    for word in _SHELL_WORD.findall(text):
        if lines[-1].strip() and len(lines[-1]) + len(word) + 3 > _width():
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" {word}"
    for each in lines:
        line(each)


def table(headings: Sequence[str], rows: Iterable[Row], *, fitted: bool = False) -> None:
    """Print a table. A heading that starts with > is aligned to the right.

    A terminal wraps its cells. When it is piped, each row keeps to one line unless it is `fitted`.
    """
    titles = [heading.lstrip(">") for heading in headings]
    right = [heading.startswith(">") for heading in headings]
    rows = [([printable(cell) for cell in cells], style) for cells, style in rows]
    if fitted:
        rows = list(_fitted(titles, right, rows))
    if not sys.stdout.isatty():
        lines = [titles, *(cells for cells, _ in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for cells in lines:
            padded = zip(cells, widths, right, strict=True)
            line("  ".join(c.rjust(w) if r else c.ljust(w) for c, w, r in padded).rstrip())
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title, is_right in zip(titles, right, strict=True):
        made.add_column(
            Text(title), justify="right" if is_right else "left", overflow="fold", no_wrap=is_right
        )
    for cells, style in rows:
        made.add_row(*map(Text, cells), style=style)
    Console().print(made)


def _width() -> int:
    return min(shutil.get_terminal_size().columns, _WIDEST)


def _wrapped(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    width = max(width, _NARROWEST_COLUMN)
    return textwrap.TextWrapper(width, first, rest, break_on_hyphens=False).wrap(text)


def _fitted(titles: Sequence[str], right: Sequence[bool], rows: Sequence[Row]) -> Iterator[Row]:
    """Narrow the widest column of text until all fit, and spread each row over several lines."""
    columns = zip(titles, *(cells for cells, _ in rows), strict=True)
    widths = [max(map(len, column)) for column in columns]
    of_text = [number for number, is_right in enumerate(right) if not is_right]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - _width()):
        widths[max(of_text, key=widths.__getitem__)] -= 1
    for cells, style in rows:
        wrapped = map(_wrapped, cells, widths)
        yield from ((each, style) for each in zip_longest(*wrapped, fillvalue=""))
