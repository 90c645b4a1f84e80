"""Builds the Cython core. Everything else is declared in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("arrow_tfr/_wire")
# MSVC optimizes by default. Debug information makes a build slow, so it is left out unless CFLAGS is set.
FLAGS = [] if os.name == "nt" else ["-O3"] if "CFLAGS" in os.environ else ["-O3", "-g0"]

setup(
    ext_modules=cythonize(
        [
            Extension(
                f"arrow_tfr._wire.{source.stem}",
                [str(source)],
                include_dirs=[str(CORE)],
                depends=[str(header) for header in CORE.glob("*.h")],
                extra_compile_args=FLAGS,
            )
            for source in sorted(CORE.glob("*.pyx"))
        ],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
