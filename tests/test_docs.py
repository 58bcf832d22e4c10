"""The manual's quick commands run, and its links lead somewhere.

A page's `sh` and `python` blocks run in order, in one empty folder. Commands that need data or
hardware are fenced as `console`, and fragments of code as `py`. Each command is a process, as it
is for a reader, so all pages but the tutorial are long tests.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import ROOT

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.S | re.M)


WITH_COMMANDS = [name for name, page in PAGES.items() if blocks(page, "(?:sh|python)")]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "tutorial.md" else pytest.mark.slow)
        for name in WITH_COMMANDS
    ],
)
def test_quick_commands(name, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    shell, python = ("".join(blocks(PAGES[name], language)) for language in ("sh", "python"))
    for command in (["bash", "-eo", "pipefail", "-c", shell], [sys.executable, "-c", python]):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    page = PAGES[name]
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
