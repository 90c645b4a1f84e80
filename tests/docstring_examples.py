"""Running the examples of a docstring. As a script, it takes names such as Schema.to_parser."""

import doctest
import pkgutil
import sys

import numpy as np
import pandas as pd
import pyarrow as pa

import arrow_tfr


def examples_pass(call):
    names = {"tfr": arrow_tfr, "arrow_tfr": arrow_tfr, "np": np, "pa": pa, "pd": pd}
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(call.__doc__, names, "", "", 0))
    return result.attempted and not result.failed


if __name__ == "__main__":
    sys.exit(not all(examples_pass(pkgutil.resolve_name(f"arrow_tfr.{name}")) for name in sys.argv[1:]))
