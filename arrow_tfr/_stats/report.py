"""A profile, or the drift between two, as one self-contained HTML page."""

import base64
import collections
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrow_tfr_errors import plural

from .drift import Finding, Json, points_of
from .markup import Html, tag

_BARS = 30
_STYLE = """
body{font:14px/1.4 system-ui,sans-serif;color:#1c2430;background:#fff;
  margin:24px auto;max-width:1200px;padding:0 16px}
h1{font-size:22px;margin:0} h2{font-size:15px;margin:0;overflow-wrap:anywhere} p{margin:4px 0}
input{font:inherit;padding:6px 10px;margin:12px 0;width:260px} small,em,caption{color:#5b6675}
main{display:grid;grid-template-columns:repeat(auto-fill,minmax(340px,1fr));gap:12px}
section{border:1px solid #d9dee5;border-radius:6px;padding:10px 12px;
  content-visibility:auto;contain-intrinsic-size:230px}
.drifted{border-color:#c2352b;box-shadow:inset 0 3px #c2352b} .drifted strong{color:#c2352b}
svg{width:100%;height:80px;display:block;margin-top:6px} path{fill:currentColor;opacity:.6}
.now{color:#2667c9} .then{color:#c77400} .ends{display:flex;justify-content:space-between;gap:12px}
.top{display:grid;grid-template-columns:40% 1fr auto;gap:2px 8px;align-items:center;margin-top:6px}
.top>span{overflow:hidden;text-overflow:ellipsis;white-space:nowrap}
i{display:block;height:6px;background:currentColor}
aside{overflow-x:auto;margin-top:16px} table{border-collapse:collapse} img{margin-right:4px}
td,th{border-bottom:1px solid #d9dee5;padding:4px 10px;white-space:nowrap}
"""
_SCRIPT = """document.querySelector("input").oninput = ({target}) => {
  const wanted = target.value.toLowerCase();
  for (const card of document.querySelectorAll("section"))
    card.hidden = !card.firstChild.textContent.toLowerCase().includes(wanted);
};"""


def number_text(value: Any) -> str:
    """Format an integer with commas, a float with four significant digits, and None as empty text."""
    if value is None:
        return ""
    return f"{value:,}" if type(value) is int else f"{value:.4g}"


def _histogram(sides: dict[str, Json]) -> list[Html]:
    """Draw a column's histogram. `sides` has the column in each profile, by CSS class ("then" or "now").

    The far tails are counted in the outermost bars, so that one outlier does not flatten the rest.
    """
    drawn = {side: column for side, column in sides.items() if column["numbers"]["finite"]}
    if not drawn:
        return []
    ends = [
        column["numbers"]["quantiles"][at] * column.get("seconds", 1)
        for column in drawn.values()
        for at in (0, -1)
    ]
    low, high = min(ends), max(ends)
    is_whole = all(
        type(column["numbers"]["low"]) is int and column["kind"] != "time" for column in drawn.values()
    )
    bars, edges = _BARS, np.linspace(low / 2, high / 2, _BARS + 1)[1:-1] * 2
    if is_whole:  # Every bar covers the same number of integers.
        width = (high - low) // _BARS + 1
        bars = int((high - low) // width) + 1
        edges = low + width * np.arange(1, bars)
    heights = {
        side: np.bincount(np.searchsorted(edges, values, "right"), shares, bars)
        for side, (values, shares) in zip(drawn, map(points_of, drawn.values()))
    }
    tallest = max(height.max() for height in heights.values())
    paths = [
        tag(
            "path",
            class_=side,
            d="".join(f"M{n} 100h.92v-{h * 100 / tallest:.1f}h-.92z" for n, h in enumerate(height) if h),
        )
        for side, height in heights.items()
    ]
    last = list(drawn.values())[-1]
    unit = " bytes" if last["kind"] == "bytes" else ""
    labels = last["ends"] if last["kind"] == "time" else [f"{end:.4g}{unit}" for end in (low, high)]
    picture = tag("svg", *paths, viewBox=f"0 0 {bars} 100", preserveAspectRatio="none", role="img")
    return [picture, tag("div", *(tag("small", label) for label in labels), class_="ends")]


def _top_values(sides: dict[str, Json]) -> list[Html]:
    """Draw a bar chart of a column's six most frequent values, with a bar for each profile."""
    shares = {
        side: {name: n / column["count"] for name, n in column["top"]} for side, column in sides.items()
    }
    largest_shares: collections.Counter[str] = collections.Counter()
    for share in shares.values():
        largest_shares |= collections.Counter(share)
    cells = []
    for name, _ in largest_shares.most_common(6):
        own = {side: share.get(name, 0) for side, share in shares.items()}
        bars = (
            tag("i", class_=side, style=f"width:{share / max(largest_shares.values()):.1%}")
            for side, share in own.items()
        )
        figures = " \u2192 ".join(f"{share:.1%}" for share in own.values())
        cells += [tag("span", name or '""', title=name), tag("div", *bars), tag("small", figures)]
    return [tag("div", *cells, class_="top") if cells else tag("em", "No value is common.")]


def _facts(profile: Json, column: Json, total_bytes: int) -> str:
    """Return one line of a column's main statistics."""
    numbers = column["numbers"]
    facts = [f"nulls {column['nulls'] / max(profile['rows'], 1):.1%}", f"distinct {column['distinct']:,}"]
    if column["kind"] == "number" and numbers["finite"]:
        named = {"mean": "mean", "std": "std", "min": "low", "max": "high"}
        facts += [
            f"{name} {number_text(numbers[key])}" for name, key in named.items() if numbers[key] is not None
        ]
    facts += [f"{name} {count:,}" for name, count in zip(("-inf", "inf", "NaN"), numbers["odd"]) if count]
    if lengths := column["lengths"]:
        facts += [f"length {lengths['low']:,} to {lengths['high']:,}"]
    facts += [f"{column['bytes'] / max(total_bytes, 1):.1%} of bytes"]
    return ", ".join(fact.replace(" ", "\N{NO-BREAK SPACE}") for fact in facts)


def page(
    profile: Json,
    sample: Html,
    baseline: Json | None,
    found: Sequence[Finding],
    threshold: float,
    notes: Sequence[str],
) -> str:
    """Return the HTML page for a profile or, given a `baseline`, for its drift from that.

    `found` has the drift findings, worst first, and sets the order of the columns.
    """
    profiles = {"then": baseline, "now": profile} if baseline else {"now": profile}
    columns = {side: {column["name"]: column for column in p["columns"]} for side, p in profiles.items()}
    sizes = {side: sum(column["bytes"] for column in p["columns"]) for side, p in profiles.items()}
    findings: dict[str, list[Finding]] = collections.defaultdict(list)
    for finding in found:
        findings[finding.column].append(finding)
    cards, drifted = [], {finding.column for finding in found if finding.has_drifted(threshold)}
    for name in dict.fromkeys([*findings, *columns["now"]]):
        sides = {side: known[name] for side, known in columns.items() if name in known}
        last = list(sides.values())[-1]
        measures = [
            tag(
                "strong" if f.has_drifted(threshold) else "small",
                f.measure,
                f" {f.value:.3f} " if f.value == f.value else " ",
            )
            for f in findings[name]
        ]
        facts = [
            tag("p", _facts(profiles[side], c, sizes[side]), class_=side if baseline else "")
            for side, c in sides.items()
        ]
        shows_top_values = last["kind"] in ("text", "label") or (
            last["kind"] == "bytes" and last["numbers"].get("high", 0) <= 100
        )
        chart = (_top_values if shows_top_values else _histogram)(sides)
        parts = (tag("h2", name), tag("small", last["type"]), tag("p", *measures), *facts, *chart)
        cards.append(tag("section", *parts, class_="drifted" if name in drifted else ""))

    title = (
        f"Drift in {len(drifted):,} of {plural(len(cards), 'column')}"
        if baseline
        else f"Profile of {plural(len(cards), 'column')}"
    )
    names = {"then": "baseline: ", "now": "current: " if baseline else ""}
    legend = [tag("p", names[side], plural(p["rows"], "row"), class_=side) for side, p in profiles.items()]
    digest = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": policy}),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        tag("style", Html(_STYLE)),
    ]
    listed = [tag("input", type="search", placeholder="Find a column"), tag("main", *cards)]
    rows = tag("aside", sample)
    body = [
        tag("h1", title),
        *legend,
        *(tag("p", note) for note in notes),
        *([*listed, rows] if baseline else [rows, *listed]),
    ]
    return "<!doctype html>" + tag(
        "html", tag("head", *head), tag("body", *body, tag("script", Html(_SCRIPT))), lang="en"
    )
