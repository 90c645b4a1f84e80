"""All that reaches the terminal. Names and values from files are data: never markup, never control codes."""

import base64
import contextlib
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.nesting import axes_of, is_moment

from ..convert.levels import plain, unwrap

# The library's messages name its arguments. Here those are flags.
_ARGUMENT = re.compile(
    r"""(?<![\w'"/])(record_type|on_corrupt|infer|mode|float64|columns|sequence|dynamic|max_record_size"""
    r"""|compression|partition_on|filters)=(?:"(\w+)"|(?=[\s.,]|$))"""
)
_MEDIA = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG\r\n": "PNG",
    b"GIF8": "GIF",
    b"RIFF": "RIFF",
    b"\x1f\x8b": "gzip",
}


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


def emit_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    """Columns named in `right` are aligned so and never wrapped."""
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
    emit("\n".join(line.rstrip() for line in capture.get().splitlines()))


@contextlib.contextmanager
def progress(verb: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts records. It draws on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns: Any = (verb, BarColumn(), "{task.completed:,.0f} records", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=total)
        yield lambda count: bar.advance(task, count)


def counted(parts: Iterable[Any], advance: Callable[[int], None]) -> Iterator[Any]:
    for part in parts:
        advance(len(part))
        yield part


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):  # noqa: B007 - the last one stays
        if size < 999.5:
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def media_kind(data: bytes) -> str | None:
    return next((name for magic, name in _MEDIA.items() if data.startswith(magic)), None)


def python_values(array: pa.Array) -> list[Any]:
    """As `to_pylist`, but with tensors in their shape, maps as dicts, and times as exact ISO text."""
    type_ = array.type
    if pa.types.is_struct(type_):
        return [dict(zip(type_.names, row)) for row in zip(*map(python_values, array.flatten()))]
    if pa.types.is_map(type_) or axes_of(type_)[0]:
        levels, child = unwrap(array)
        values = python_values(child)
        for level in reversed(levels):
            bounds = level.offsets.tolist()
            values = [values[a:b] if ok else None for a, b, ok in zip(bounds, bounds[1:], level.present)]
        return [dict(pair.values() for pair in row) for row in values] if pa.types.is_map(type_) else values
    array = array if type_ == pa.uuid() else plain(array)
    if pa.types.is_duration(array.type):
        return [
            None if count is None else f"{count} {array.type.unit}"
            for count in array.cast(pa.int64()).to_pylist()
        ]
    return (array.cast(pa.string()) if is_moment(array.type) else array).to_pylist()


def rows_of(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = list(map(python_values, batch.columns))
    return [dict(zip(batch.schema.names, row)) for row in zip(*columns)] if columns else [{}] * len(batch)


def jsonable(value: Any) -> Any:
    """Bytes become base64, and what JSON has no number for becomes text."""
    if isinstance(value, list):
        return list(map(jsonable, value))
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, int | str | None) else str(value)
