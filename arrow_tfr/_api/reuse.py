"""Plans kept from one `encode` or `decode` call for the next, where planning would be most of the work."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

import pyarrow as pa

from arrow_tfr_registry.schema import Schema

T = TypeVar("T")
_MOST = 32


def _frozen(value: Any) -> Any:
    """Equal only for options that mean the same. Raises TypeError for those that this cannot vouch for."""
    class_ = type(value)
    if class_ is Schema or class_ is pa.Schema:  # Immutable, and kept alive with the plan.
        return id(value)
    if class_ in (str, int, bool, type(None)):
        return class_, value
    if class_ in (list, tuple):
        return class_, *map(_frozen, value)
    if class_ is dict:
        return class_, *map(_frozen, value.items())
    if isinstance(value, pa.DataType):
        return pa.DataType, str(value), value
    raise TypeError


class Plans(Generic[T]):
    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[T, Any]] = {}

    def get(self, options: Mapping[str, Any], make: Callable[[], T], fits: Callable[[T], bool]) -> T:
        """A plan that was made for the same options and `fits`, or else a new one."""
        schema = options.get("schema")
        try:  # What a name in the registry stands for can change.
            key = (
                None
                if isinstance(schema, str)
                else tuple([(name, _frozen(v)) for name, v in options.items()])
            )
        except TypeError:
            key = None
        if (kept := self._kept.get(key)) and fits(kept[0]):
            return kept[0]
        plan = make()
        if key is not None:
            if len(self._kept) >= _MOST:
                self._kept.clear()
            self._kept[key] = plan, schema
        return plan
