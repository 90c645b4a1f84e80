"""Adding a function's shared options to its signature and its docstring."""

import functools
import inspect
import textwrap
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from .declared import options_in

C = TypeVar("C", bound=Callable[..., Any])


def spelled_out(call: C) -> C:
    """Expand a function's `**options: Unpack[Group]` into named keywords in its signature and docstring.

    `help` then lists and describes each option of the group, and any other keyword raises TypeError.
    """
    signature = inspect.signature(call)
    *own, rest = signature.parameters.values()
    shared = options_in(typing.get_args(rest.annotation)[0])
    known = frozenset([*shared, *(parameter.name for parameter in own)])

    @functools.wraps(call)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if not keywords.keys() <= known:
            unknown = min(keywords.keys() - known)
            raise TypeError(f"{call.__name__}() got an unexpected keyword argument {unknown!r}")
        return call(*arguments, **keywords)

    keyword = inspect.Parameter.KEYWORD_ONLY
    spelled = [inspect.Parameter(name, keyword, default=option.default) for name, option in shared.items()]
    checked.__signature__ = signature.replace(parameters=[*own, *spelled])  # type: ignore[attr-defined]
    lines = (
        textwrap.fill(f"{name}: {option.description}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, option in shared.items()
    )
    checked.__doc__ = "\n".join([inspect.cleandoc(call.__doc__ or ""), "", "Keyword Args:", *lines])
    return typing.cast(C, checked)
