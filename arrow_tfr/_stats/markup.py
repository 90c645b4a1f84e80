"""Building HTML safely: every string is escaped unless it is an `Html`, such as `tag` returns."""

import html
from collections.abc import Iterable, Sequence

SHOWN = 100  # the most rows or columns that a notebook shows


class Html(str):
    """A string of markup that is safe to include without escaping."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Return an HTML element, escaping its attributes and text. Pass `class_` for the `class` attribute."""
    inside = "".join(child if isinstance(child, Html) else html.escape(str(child)) for child in children)
    listed = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    return Html(f"<{name}{listed}>" + ("" if name in ("img", "input", "meta") else f"{inside}</{name}>"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "", total: int = 0) -> Html:
    """Return an HTML table. If `total` exceeds the number of rows, the caption says how many are shown."""
    body = [tag("tr", *(tag("td", cell, style="text-align:left") for cell in row)) for row in rows]
    head = tag("tr", *(tag("th", name, style="text-align:left") for name in header))
    if total > len(body):
        caption += f"; the first {len(body)} shown"
    return tag(
        "table", tag("caption", caption, style="text-align:left"), tag("thead", head), tag("tbody", *body)
    )
