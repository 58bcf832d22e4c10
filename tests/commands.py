"""The fixture `command`, which runs a command line in this process."""

import csv
import io
import json
import shlex

import pytest

from mptrain.cli.main import main


class Command:
    """Runs `mptrain` in this process. `log` is the last command's stderr."""

    def __init__(self, capsys):
        self.capsys = capsys
        self.log = ""

    def run(self, line, status=0):
        words = shlex.split(line)
        if words[0] == "train" and "--workers" not in words:
            words += ["--workers", "1"]
        found = main(words)
        output, self.log = self.capsys.readouterr()
        assert found == status, self.log
        return output

    def json(self, line):
        return json.loads(self.run(f"{line} --print-json"))

    def rows(self, line):
        return list(csv.DictReader(io.StringIO(self.run(line))))

    def refuses(self, line, cause):
        assert self.run(f"{line} --quiet", status=2) == ""
        assert cause in self.log and self.log.count("\n") == 1, self.log


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
