"""Prints each lower bound in pyproject.toml as an exact pin. TFMD is left out: it needs a newer protobuf."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [
    item
    for name in ("distributed", "s3", "gcs", "csv", "polars", "report")
    for item in project["optional-dependencies"][name]
]
for requirement in project["dependencies"] + extras:
    print(requirement.replace(">=", "=="))
