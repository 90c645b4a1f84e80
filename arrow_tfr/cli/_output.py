"""Everything that the CLI prints.

Names and values from files are untrusted, so they must never be interpreted as markup or terminal control
codes.
"""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._options.declared import OPTIONS
from .._progress import Advance, ignore
from .._scan.files import known_rows
from .._scan.options import ReadOptions

_MAX_LINES = 20
# This matches a keyword argument in one of the library's messages, so that it can be shown as a flag.
_ARGUMENT = re.compile(
    rf"""(?<![\w'"/])({"|".join(OPTIONS)}|sort_by)=(?:"(\w+)"|(\d+)\b|True|(?=[\s.,]|$))"""
)


def printable(text: str) -> str:
    """Return text with its control and other unprintable characters replaced by backslash escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def emit(text: str) -> bool:
    """Print a line to stdout. Return False if the pipe was closed, which is not an error."""
    try:
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def emit_json(value: Any) -> None:
    emit(json.dumps(value, indent=2))


def complain(level: str, message: str) -> None:
    """Print an error or a warning to stderr, with the library's keyword arguments rewritten as flags."""
    message = _ARGUMENT.sub(lambda m: f"--{m[1].replace('_', '-')} {m[2] or m[3] or ''}".rstrip(), message)
    lines = map(printable, message.split("\n  - "))
    print(f"{level}: " + "\n  - ".join(lines), file=sys.stderr)


def emit_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> bool:
    """Print a table. Return False if the pipe was closed.

    The columns named in `right` are right-aligned and never wrapped.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in header:
        table.add_column(
            Text(printable(name)),
            justify="right" if name in right else "left",
            overflow="fold",
            no_wrap=name in right,
        )
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    with console.capture() as capture:
        console.print(table)
    return emit("\n".join(line.rstrip() for line in capture.get().splitlines()))


@contextlib.contextmanager
def progress(
    verb: str, sources: Sequence[str] = (), options: ReadOptions | None = None, *, counts: bool = True
) -> Iterator[Advance]:
    """Show a progress bar if stderr is a terminal, and yield a function that adds to its record count.

    If the manifests of `sources` tell the total, the bar has a percentage and the time remaining. With
    `counts=False`, the count is not shown.
    """
    if not sys.stderr.isatty():
        yield ignore
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    total = known_rows(sources, options) if options else None
    counter = "{task.completed:,.0f} records" if counts else ""
    times = ("{task.percentage:.0f}%", TimeRemainingColumn(), "left") if total else (TimeElapsedColumn(),)
    columns: Any = (verb, BarColumn(), counter, *times)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=total or None)
        yield lambda count: bar.advance(task, count)


def size_text(size: float) -> str:
    """Format a number of bytes in decimal units, such as "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB", "TB"):  # noqa: B007 - the unit is used after the loop
        if size < 999.5:
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def emit_some(lines: list[str]) -> None:
    """Print the first few lines, and say how many more there are."""
    for line in lines[:_MAX_LINES]:
        emit(printable(line))
    if len(lines) > _MAX_LINES:
        emit(f"... and {len(lines) - _MAX_LINES:,} more, which --json lists")
