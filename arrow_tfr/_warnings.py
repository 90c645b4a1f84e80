"""Warnings that point at the user's line, however deep they arise."""

import os
import sys
import warnings
from collections.abc import Iterable

from arrow_tfr_errors import TFRecordWarning

_PACKAGE = os.path.dirname(__file__) + os.sep


def warn_all(messages: Iterable[str | Warning]) -> None:
    """On a Dask worker, the client is warned instead."""
    for message in messages:
        warning = TFRecordWarning(message) if isinstance(message, str) else message
        if _on_worker():
            sys.modules["distributed"].warn(str(warning), type(warning))
            continue
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame, level = frame.f_back, level + 1
        warnings.warn(warning, stacklevel=level)


def _on_worker() -> bool:
    try:
        return bool("distributed" in sys.modules and sys.modules["distributed"].get_worker())
    except ValueError:
        return False


def warn_without_failing(messages: Iterable[str]) -> None:
    """For what follows a commit: as an error, it would look like a failure that calls for a retry."""
    for message in messages:
        try:
            warn_all([message])
        except TFRecordWarning as warning:
            warnings.showwarning(warning, TFRecordWarning, __file__, 0)
