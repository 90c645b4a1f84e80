"""Print the lower bounds in pyproject.toml as exact pins: the package's own, and those of the extras named.

With --only, the package's own are left out.
"""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
requirements = [] if "--only" in sys.argv else project["dependencies"]
for extra in sys.argv[1:]:
    if extra != "--only":
        requirements += project["optional-dependencies"][extra]
for requirement in requirements:
    print(requirement.replace(">=", "=="))
