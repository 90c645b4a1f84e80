"""Adding a function's shared options to its signature and its docstring."""

import functools
import inspect
import textwrap
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from arrow_tfr_errors import OptionError, near_matches

from .declared import options_in

C = TypeVar("C", bound=Callable[..., Any])


# What to do in place of each argument of read_parquet and to_parquet that we do not have.
_PARQUET_ARGUMENTS = {
    "append": 'Use mode="append".',
    "overwrite": 'Use mode="overwrite".',
    "partition_cols": "Use partition_on=.",
    "write_index": "Use index=.",
    "write_metadata_file": "Use manifest=.",
    "ignore_metadata_file": "Leave it out. To overrule the stored types, use schema= or types=.",
    "custom_metadata": "Use metadata=.",
    "name_function": 'Use a path such as "train@16" to choose the names, or max_rows_per_file=.',
    "row_group_size": "Use max_rows_per_file= or max_bytes_per_file=.",
    "filesystem": "Use a URL, with storage_options=.",
    "categories": 'Use types=, as in types={"city": "dictionary<string>"}.',
    "use_nullable_dtypes": "Use dtype_backend=.",
    "compute_kwargs": "Use compute=False, and pass them to .compute().",
    "parquet_file_extension": "Use a glob as the source.",
    **dict.fromkeys(["split_row_groups", "aggregate_files", "metadata_task_size"], "Use blocksize=."),
    **dict.fromkeys(["engine", "ignore_divisions"], "Leave it out."),
}


class UnknownArgumentError(OptionError, TypeError):
    """A call was given a keyword that it does not take."""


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
            advice = _PARQUET_ARGUMENTS.get(unknown) or near_matches(unknown, known)
            raise UnknownArgumentError(
                f"{call.__name__}() got an unexpected keyword argument {unknown!r}. {advice}"
            )
        return call(*arguments, **keywords)

    keyword = inspect.Parameter.KEYWORD_ONLY
    spelled = [inspect.Parameter(name, keyword, default=option.default) for name, option in shared.items()]
    # Annotations would triple the signature's length in `help`. Type checkers read them from the source.
    bare = [parameter.replace(annotation=parameter.empty) for parameter in own]
    checked.__signature__ = signature.replace(parameters=[*bare, *spelled])  # type: ignore[attr-defined]
    lines = (
        textwrap.fill(f"{name}: {option.description}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, option in shared.items()
    )
    head, heading, tail = inspect.cleandoc(call.__doc__ or "").partition("\n\nReturns:")
    checked.__doc__ = "\n".join([head, "", "Keyword Args:", *lines]) + heading + tail
    return typing.cast(C, checked)
