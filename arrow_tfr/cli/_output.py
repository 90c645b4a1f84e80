"""All that reaches the terminal. Names and values from files are data: never markup, never control codes."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

_SHOWN = 20
# The library's messages name its arguments. Here those are flags.
_ARGUMENT = re.compile(
    r"""(?<![\w'"/])(record_type|on_corrupt|infer|mode|float64|columns|sequence|dynamic|max_record_size"""
    r"""|compression|partition_on|filters|split|on_mismatch|encodings|if_version|version|types|shapes|storage_options)=(?:"(\w+)"|(?=[\s.,]|$))"""
)


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def emit(text: str) -> bool:
    """Print a line. False once the reader has gone, which is no error."""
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
    message = _ARGUMENT.sub(lambda m: f"--{m[1].replace('_', '-')} {m[2] or ''}".rstrip(), message)
    lines = map(printable, message.split("\n  - "))
    print(f"{level}: " + "\n  - ".join(lines), file=sys.stderr)


def emit_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> bool:
    """Columns named in `right` are aligned so and never wrapped. Returns what `emit` does."""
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
def progress(verb: str, *, counts: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts records. It draws on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns: Any = (verb, BarColumn(), "{task.completed:,.0f} records" * counts, TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=None)
        yield lambda count: bar.advance(task, count)


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):  # noqa: B007 - the last one stays
        if size < 999.5:
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def emit_some(lines: list[str]) -> None:
    for line in lines[:_SHOWN]:
        emit(printable(line))
    if len(lines) > _SHOWN:
        emit(f"... and {len(lines) - _SHOWN:,} more, which --json lists")
