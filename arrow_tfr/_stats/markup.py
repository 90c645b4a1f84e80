"""HTML in which every string is text, unless `tag` made it."""

import html
from collections.abc import Iterable, Sequence

SHOWN = 100  # rows or columns, in a notebook


class Html(str):
    """Markup that is safe as it is."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`class_` is `class`."""
    inside = "".join(child if isinstance(child, Html) else html.escape(str(child)) for child in children)
    listed = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    return Html(f"<{name}{listed}>" + ("" if name in ("img", "input", "meta") else f"{inside}</{name}>"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "", total: int = 0) -> Html:
    """`total` is how many rows there are, if some are left out."""
    body = [tag("tr", *(tag("td", cell, style="text-align:left") for cell in row)) for row in rows]
    head = tag("tr", *(tag("th", name, style="text-align:left") for name in header))
    caption += f"; the first {len(body)} shown" * (total > len(body))
    return tag(
        "table", tag("caption", caption, style="text-align:left"), tag("thead", head), tag("tbody", *body)
    )
