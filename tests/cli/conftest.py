import dataclasses
import json
import sys

import pytest

from arrow_tfr.cli import main


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, at 80 columns, in an empty folder, and checks its exit status."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["arrow-tfr", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        outcome = Outcome(caught.value.code or 0, *capsys.readouterr())
        assert status is None or outcome.status == status, outcome
        return outcome

    return run
