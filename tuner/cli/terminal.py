"""Prints lines and tables: styled on a terminal, plain and unwrapped when piped."""

import sys
from collections.abc import Iterable, Sequence

from routetune.report.text import printable

Row = tuple[Sequence[str], str]
"""Cells, and a style for all of them."""


def line(text: str = "", style: str = "") -> None:
    """Print one line."""
    if not sys.stdout.isatty():
        sys.stdout.write(printable(text) + "\n")
        return
    from rich.console import Console
    from rich.text import Text

    Console().print(Text(printable(text), style))


def table(headings: Sequence[str], rows: Iterable[Row]) -> None:
    """Print a table. A heading that starts with > is aligned to the right."""
    titles = [heading.lstrip(">") for heading in headings]
    right = [heading.startswith(">") for heading in headings]
    rows = [([printable(cell) for cell in cells], style) for cells, style in rows]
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
