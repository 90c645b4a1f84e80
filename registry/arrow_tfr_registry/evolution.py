"""Schema evolution: the compatibility modes, the changes that they refuse, and diffs between versions."""

from collections.abc import Mapping

from .compatibility import Strictness, problems_reading
from .layout import Claims, keys_of, leaves_of
from .schema import Schema

COMPATIBILITY_MODES = (
    *("BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE"),
    *("FULL", "FULL_TRANSITIVE", "NONE"),
)
DEFAULT_MODE = "BACKWARD_TRANSITIVE"


def problems_evolving(schema: Schema, history: Mapping[int, Schema], mode: str) -> list[str]:
    """Return the reasons why `mode` forbids `schema` as the next version after those in `history`."""
    problems = []
    for version in sorted(history) if mode.endswith("TRANSITIVE") else sorted(history)[-1:]:
        if mode.startswith(("BACKWARD", "FULL")):
            found = problems_reading(schema, history[version], Strictness.REGISTRY)
            found += _lost_aliases(schema, history, version)
            problems += [f"reading the data of version {version}: {problem}" for problem in found]
        if mode.startswith(("FORWARD", "FULL")):
            found = problems_reading(history[version], schema, Strictness.REGISTRY)
            problems += [f"reading new data under version {version}: {problem}" for problem in found]
    return problems


def _lost_aliases(schema: Schema, history: Mapping[int, Schema], version: int) -> list[str]:
    """Return a problem for each alias that `schema` has dropped but needs to read the data of `version`.

    Comparing two schemas alone would miss this: a renamed field without its alias looks like one field
    dropped and another added.
    """
    written = {keys_of(field)[0] for field in history[version]}
    later = [
        field for number, other in history.items() if number > version for field in other if field.aliases
    ]
    return [
        f"{field.name!r} is written under the key {alias!r}, which is no longer among its aliases"
        for field in schema
        for alias in sorted(
            {a for former in later if keys_of(former)[0] in keys_of(field) for a in former.aliases}
        )
        if alias in written and written.isdisjoint(keys_of(field))
    ]


def parser_hazards(new: Schema, old: Schema) -> list[str]:
    """Describe the changes from `old` to `new` that our readers handle but a TensorFlow parser does not."""
    claims = Claims(leaves_of(new))
    hazards = []
    if new.record_type != old.record_type:
        hazards.append(
            f"its records are {new.record_type} where they were {old.record_type}, so a TensorFlow parser of "
            "the one misses the feature lists of the other"
        )
    for leaf in leaves_of(old):
        successor = claims.exact.get((leaf.key, leaf.in_lists))
        fixed = leaf.required and leaf.values_per_feature is not None
        if successor and successor.key != leaf.key:
            hazards.append(
                f"{successor.column!r} has the key {leaf.key!r} in older files, and TensorFlow knows no "
                "aliases"
            )
        elif fixed and not successor and old[leaf.column].default is None:
            hazards.append(
                f"the required {leaf.column!r} is dropped, so a parser that expects it fails on new files"
            )
        elif fixed and successor and not (successor.required and successor.shape == leaf.shape):
            hazards.append(
                f"{leaf.column!r} is no longer one fixed size, so its FixedLenFeature may fail on new files"
            )
    return hazards


def differences(old: Schema, new: Schema) -> list[dict[str, object]]:
    """Return the fields that were added, dropped, renamed or changed, with their JSON before and after.

    A change of record type is listed too. A change of order is listed if nothing else changed.
    """
    changes: list[dict[str, object]] = []
    if old.record_type != new.record_type:
        changes.append(
            {"change": "record_type", "field": None, "old": old.record_type, "new": new.record_type}
        )
    dropped = {field.name: field for field in old if field.name not in new}
    for field in new:
        former = next((name for name in (field.key, *field.aliases) if name in dropped), None)
        before = None
        if field.name in old:
            before = old[field.name]
        elif former:
            before = dropped.pop(former)
        if before != field:
            if before is None:
                change = "added"
            elif before.name == field.name:
                change = "changed"
            else:
                change = "renamed"
            changes.append(
                {
                    "change": change,
                    "field": field.name,
                    "old": before and before._to_dict(),
                    "new": field._to_dict(),
                }
            )
    changes += [
        {"change": "dropped", "field": f.name, "old": f._to_dict(), "new": None} for f in dropped.values()
    ]
    if not changes and old.names != new.names:
        changes.append({"change": "order", "field": None, "old": old.names, "new": new.names})
    return changes
