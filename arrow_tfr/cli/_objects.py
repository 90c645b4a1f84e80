"""Importing a Python object that the user names on the command line."""

import os
import pkgutil
import sys
from typing import Any

from arrow_tfr_errors import OptionError


def import_object(flag: str, name: str) -> Any:
    """Return the object that "package.module:name" stands for. The working folder is searched first."""
    sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise OptionError(
            f"{flag} {name!r} cannot be imported: {error}. Give it as package.module:name."
        ) from None
