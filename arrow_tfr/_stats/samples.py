"""Rows as an HTML table, with pictures and the names of labels."""

import base64
import io
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import plural
from arrow_tfr_registry.nesting import axes_of, is_bytes, is_variable_list
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import plain
from .._objects.python_values import Abridged, abridged, media_kind, with_label_names
from .markup import SHOWN, Html, table, tag

_PICTURES = ("JPEG", "PNG", "GIF")
_MOST_PIXELS = 50_000_000  # the most that are decoded for all the pictures of one table
_LONGEST_SIDE = 1 << 16  # Pillow takes memory for each row of a picture, however narrow it is.
_THUMBNAIL_SIDE = 96


def sample_table(schema: Schema, batches: Sequence[pa.RecordBatch], caption: str, total: int = 0) -> Html:
    """Return rows as an HTML table. `total` is the number of rows that they were taken from."""
    fields = schema.fields[:SHOWN]
    if len(schema) > SHOWN:
        caption += f"; {SHOWN} of {len(schema):,} columns"
    thumbnails = _Thumbnails()
    rows = [
        [_cell(batch[field.name][row : row + 1], field.labels, thumbnails) for field in fields]
        for batch in batches
        for row in range(len(batch))
    ]
    return table([field.name for field in fields], rows, caption, total)


def schema_table(schema: Schema) -> Html:
    """Return a schema's fields as an HTML table, which is how a notebook shows a Schema."""
    rows = []
    for field in schema.fields[:SHOWN]:
        settings = [
            f"{key}={value!r:.80}"
            for key, value in field._to_dict().items()
            if key not in ("name", "type", "nullable", "doc", "tfds")
        ]
        required = "" if field.nullable else "yes"
        rows.append((field.name, format_type(field.type), required, ", ".join(settings), field.doc or ""))
    caption = f"{schema.record_type}, {plural(len(schema), 'field')}"
    return table(["name", "type", "required", "more", "doc"], rows, caption, len(schema))


Schema._repr_html_ = schema_table  # type: ignore[attr-defined]


def _cell(cell: pa.Array, labels: Any, thumbnails: "_Thumbnails") -> Html:
    """Render a one-row array as up to four thumbnails, as abridged text, or as both."""
    pictures = [thumbnails.draw(*picture) for picture in itertools.islice(_pictures(plain(cell)), 4)]
    if pictures and is_bytes(axes_of(cell.type)[1]):
        return tag("span", *pictures)
    return tag("span", *pictures, _text(with_label_names(abridged(cell), labels))[:160])


def _pictures(values: pa.Array) -> Iterator[tuple[pa.Buffer, str | None]]:
    """Yield the data and the format of each picture in an array. Only the start of a list is searched."""
    if pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from _pictures(child)
    elif is_variable_list(values.type) or pa.types.is_fixed_size_list(values.type):
        yield from _pictures(values.flatten()[:4])
    elif is_bytes(values.type):
        for data in (value.as_buffer() for value in values.drop_null()):
            if (kind := media_kind(data[:16].to_pybytes())) in _PICTURES:
                yield data, kind


class _Thumbnails:
    """Draws the pictures of one table, until their pixels use up its budget."""

    def __init__(self) -> None:
        self._pixels_left = _MOST_PIXELS

    def draw(self, data: pa.Buffer, kind: str | None) -> Html:
        """Return a thumbnail of a picture, or a placeholder that says why there is none.

        The thumbnail is encoded anew, so that no byte of the original reaches a browser.
        """
        try:
            from PIL import Image

            with (
                warnings.catch_warnings(action="ignore"),
                Image.open(pa.BufferReader(data), formats=_PICTURES) as image,
            ):
                size = f"{image.width} x {image.height}"
                # A JPEG can be decoded at a fraction of its size.
                image.draft(None, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
                if image.width * image.height <= self._pixels_left and max(image.size) <= _LONGEST_SIDE:
                    self._pixels_left -= image.width * image.height
                    small: Image.Image = (
                        image.point(lambda v: v / 256).convert("L") if image.mode == "I;16" else image
                    )
                    small.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
                    drawn = io.BytesIO()
                    small.convert("RGBA").save(drawn, "PNG")
                    source = f"data:image/png;base64,{base64.b64encode(drawn.getvalue()).decode()}"
                    return tag("img", src=source, alt=f"{kind}, {size}", title=f"{kind}, {size}")
                why = f"{size} is too large to show"
        except ImportError:
            why = "install arrow-tfr[report] to see it"
        except Exception:  # Pillow raises many kinds of error for a bad picture.
            why = "damaged or too large"
        return tag("em", f"{kind}, {data.size:,} bytes: {why}", class_="placeholder")


def _text(value: Any) -> str:
    """Format a value briefly for a table's cell."""
    if isinstance(value, Abridged):
        return f"{_text(value.start)[:80]}... ({value.length:,})"
    if isinstance(value, list):
        more = ", ..." if len(value) > 8 else ""
        return f"[{', '.join(map(_text, value[:8]))}{more}]"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_text(item)}" for key, item in itertools.islice(value.items(), 8))
    if value is None:
        return "null"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
