"""Warnings that point at the user's line, however deep they arise."""

import os
import sys
import warnings
from collections.abc import Iterable

from arrow_tfr_errors import TFRecordWarning

_PACKAGE = os.path.dirname(__file__) + os.sep


def warn_all(messages: Iterable[str | Warning]) -> None:
    """Issue each warning at the first line on the stack that is outside this package.

    Plain text becomes a TFRecordWarning. On a Dask worker, the warning is sent to the client instead.
    """
    for message in messages:
        warning = TFRecordWarning(message) if isinstance(message, str) else message
        if _on_dask_worker():
            sys.modules["distributed"].warn(str(warning), type(warning))
            continue
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame, level = frame.f_back, level + 1
        warnings.warn(warning, stacklevel=level)


def _on_dask_worker() -> bool:
    """Tell whether this code runs in a task on a distributed Dask worker."""
    try:
        return bool("distributed" in sys.modules and sys.modules["distributed"].get_worker())
    except ValueError:
        return False


def warn_without_failing(messages: Iterable[str]) -> None:
    """Issue warnings, and only show them even if a filter turns them into errors.

    Use this after a commit, where an error would look like a failed write that should be retried.
    """
    for message in messages:
        try:
            warn_all([message])
        except TFRecordWarning as warning:
            warnings.showwarning(warning, TFRecordWarning, __file__, 0)
