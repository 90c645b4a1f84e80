"""The examples in the manual run as they are printed, page by page."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FRAMEWORK = r"(?m)^(?:import|from) (tensorflow_datasets|tensorflow|torch|pyspark|datasets)\b"


def as_python(language, text):
    if language == "python":
        return text
    commands = [line[2:] for line in text.splitlines() if line.startswith("$ ")]
    return "".join(
        f"__import__('subprocess').run({command!r}, shell=True, check=True)\n" for command in commands
    )


def cases():
    """A page without the blocks that need a training framework, and again with them."""
    for page in PAGES:
        blocks = BLOCK.findall(page.read_text())
        frameworks = {found for _, text in blocks for found in re.findall(FRAMEWORK, text)}
        plain = [block for block in blocks if not re.search(FRAMEWORK, block[1])]
        yield from [pytest.param(plain, (), id=page.name)] if blocks else []
        yield from [pytest.param(blocks, frameworks, id=f"{page.name}-frameworks")] if frameworks else []


@pytest.mark.parametrize(("blocks", "frameworks"), list(cases()))
def test_the_examples_run(tmp_path, require, blocks, frameworks):
    require("frameworks", all(map(importlib.util.find_spec, frameworks)))
    script = tmp_path / "page.py"
    script.write_text("\n".join(as_python(*block) for block in blocks))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / file if file else page).read_text(errors="replace")
        headings = [
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-")
            for line in re.findall("^#+ .*", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings
