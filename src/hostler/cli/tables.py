"""Tables for the terminal. Job names and guests' reasons are hostile text, and stay text."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

_PIPE_WIDTH = 10_000  # In a pipe, each row stays on one line, for grep.
_ROWS_AT_ONCE = 2000  # Rich lays out about this many in a second.
_PROSE = ("reason", "explanation", "labels", "scopes", "name", "error")


def plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(plain, value))
    text = "-" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def table(rows: Iterable[Mapping[str, object]], *columns: str) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        grid.add_column(column.upper(), no_wrap=column not in _PROSE, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(plain(row[column])) for column in columns))
    return grid


def figures_table(rows: Sequence[Mapping[str, object]], names: int = 1) -> Table:
    """The first columns are names, which may fold. The others are figures, set to the right."""
    grid = table(rows, *rows[0])
    for position, column in enumerate(grid.columns):
        column.no_wrap = position >= names
        column.justify = "right" if column.no_wrap else "left"
    return grid


def show(renderable: RenderableType) -> None:
    if sys.stdout.isatty():
        Console().print(renderable)
        return
    console = Console(width=_PIPE_WIDTH)
    with console.capture() as captured:
        console.print(renderable)
    sys.stdout.writelines(line.rstrip() + "\n" for line in captured.get().splitlines())


def show_rows(rows: Iterable[Mapping[str, object]], *columns: str) -> None:
    """Print a table a batch at a time, as its rows come, because history can outgrow memory."""
    rows = iter(rows)
    show(last := table(islice(rows, _ROWS_AT_ONCE), *columns))
    while (more := table(islice(rows, _ROWS_AT_ONCE), *columns)).row_count:
        more.show_header = False
        _align(more, last)
        show(last := more)


def _align(lower: Table, upper: Table) -> None:
    """Let no column be narrower than the one above it, unless it must fold to fit a terminal."""
    for column, above in zip(lower.columns, upper.columns, strict=True):
        if column.no_wrap or not sys.stdout.isatty():
            widths = (cell_len(str(cell)) for cell in (above.header, *above.cells))
            column.min_width = max(above.min_width or 0, *widths)
