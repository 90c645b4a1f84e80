"""A cache of plans for `encode` and `decode`. On small inputs, planning would be most of the work."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

import pyarrow as pa

from arrow_tfr_registry.schema import Schema

T = TypeVar("T")
_MAX_PLANS = 32


def _cache_key(value: Any) -> Any:
    """Return a hashable key that is equal only for option values that mean the same.

    Raises TypeError for a type of value that cannot safely be compared in this way.
    """
    class_ = type(value)
    if class_ is Schema or class_ is pa.Schema:  # The cache keeps the schema alive, and it is immutable.
        return id(value)
    if class_ in (str, int, bool, type(None)):
        return class_, value
    if class_ in (list, tuple):
        return class_, *map(_cache_key, value)
    if class_ is dict:
        return class_, *map(_cache_key, value.items())
    if isinstance(value, pa.DataType):
        return pa.DataType, str(value), value
    raise TypeError


class Plans(Generic[T]):
    """A small cache of plans, keyed by the options that they were made with."""

    def __init__(self) -> None:
        self._cache: dict[Hashable, tuple[T, Any]] = {}

    def get(self, options: Mapping[str, Any], make: Callable[[], T], fits: Callable[[T], bool]) -> T:
        """Return the cached plan for these options if `fits` accepts it. Otherwise return `make()`."""
        schema = options.get("schema")
        key = None
        if not isinstance(schema, str):  # A name in the registry can come to mean another schema.
            try:  # noqa: SIM105 - contextlib.suppress is slower, and this runs on every call
                key = tuple([(name, _cache_key(value)) for name, value in options.items()])
            except TypeError:
                pass
        if (cached := self._cache.get(key)) and fits(cached[0]):
            return cached[0]
        plan = make()
        if key is not None:
            if len(self._cache) >= _MAX_PLANS:
                self._cache.clear()
            self._cache[key] = plan, schema
        return plan
