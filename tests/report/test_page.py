import base64
import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.audit.tables import FAST, faulty_orders, write
from tests.data.images.making import noisy, save, write_resnet
from tests.processes import ROOT
from tests.training import runs

# Each would run a script or ask for a file beside the page, if it were taken as markup.
SCRIPT = "<script>document.title='ran'</script>"
IMAGE = "\"'><img src=asked.png onerror=document.title='ran'>"
FOLDER = "it's $HOME & <b>"
TAGS = {"html", "head", "meta", "title", "style", "body", "h1", "h2", "h3", "p", "strong", "div"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "figure", "figcaption", "img", "pre"}
TAGS |= {"ul", "li"}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source = source
        self.text = ""
        self.images = []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS and not any(name.startswith("on") for name, _ in attributes)
        if tag == "img":
            self.images.append(dict(attributes)["src"])
            assert self.images[-1].startswith("data:image/")

    def handle_data(self, data):
        self.text += data

    @property
    def command(self):
        return html.unescape(re.search("<pre>(.*?)</pre>", self.source, re.S)[1])

    @property
    def chart_texts(self):
        charts = [base64.b64decode(own.partition(",")[2]) for own in self.images if "svg+" in own]
        return {text for chart in charts for text in ET.fromstring(chart).itertext()}


def report(command, folder):
    command.run(f"report {shlex.quote(folder)} --out report.html")
    return Page(Path("report.html").read_text("utf-8"))


def hostile_table(command):
    columns = faulty_orders()
    columns[SCRIPT] = columns.pop("distance")
    columns["<b>重さ$x$"] = columns.pop("weight")
    columns["-late"] = [IMAGE if late == "yes" else "no" for late in columns.pop("late")]
    os.mkdir(FOLDER)
    write(f"{FOLDER}/orders.csv", columns)
    folder = shlex.quote(FOLDER)
    return command.json(
        f"train --data {folder}/orders.csv --target=-late --out {folder}/run {FAST}"
    )


def hostile_photos(command):
    write_resnet("resnet.safetensors")
    for number in range(20):
        label = IMAGE if number % 2 or number == 4 else "<u>"
        colour = [(200, 60, 60), (60, 60, 200)][number % 2]
        save(f"photos/{label}/{IMAGE}{number}.png", noisy(colour, (64, 64), number))
    command.run("train --data photos --backbone resnet.safetensors --shape 64x64 --out photo-run")


def test_the_page_of_a_table_says_it_all_and_keeps_text_as_text(command):
    result = hostile_table(command)
    page = report(command, f"{FOLDER}/run")
    low, high = (f"{result[f'val_error_{end}']:.1%}" for end in ("low", "high"))
    for words in (
        f"puts {result['val_error']:.1%} in a wrong class",
        f"expect {low} to {high}",
        f"has an error of {result['val_trivial_error']:.1%}. This model is clearly better.",
        result["split_reason"],
        "order_idIt looks like an identifier",
        "row 11 (A0010)",
        SCRIPT,
        IMAGE,
    ):
        assert words in page.text
    assert "<b>重さ$x$" in page.chart_texts
    assert "default-src 'none'" in page.source and len(page.source) < 300_000

    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {page.command}"], text=True)
    program, *arguments = words.split("\0")[:-1]
    again = command.json(shlex.join(arguments))
    assert program == "mptrain" and runs.untimed(again) == runs.untimed(result)
    assert runs.bits(Path("again"), "best") == runs.bits(Path(FOLDER, "run"), "best")

    shutil.move(f"{FOLDER}/orders.csv", "moved.csv")
    page = report(command, f"{FOLDER}/run")
    assert command.log.count("\n") == 1 and "cannot be read" in page.text
    assert f"expect {low} to {high}" in page.text and "config.toml" in page.command


@pytest.fixture
def unvalidated(command):
    write("orders.csv", faulty_orders())
    command.run(
        "train --data orders.csv --target late --net dense:2 --val-split 0 --epochs 2 --out run"
    )


def test_a_run_without_validation_claims_no_score(command, unvalidated):
    page = report(command, "run")
    assert "That is not known" in page.text and "Where it goes wrong" not in page.text


def test_only_its_own_page_is_replaced(command, unvalidated):
    for _ in range(2):
        assert command.json("report run --quiet")["bytes"] == os.path.getsize("report.html")
    Path("mine.html").write_text("<!DOCTYPE html>")
    command.refuses("report run --out mine.html", "--overwrite")
    command.run("report run --out mine.html --overwrite")
    assert Path("mine.html").read_bytes() == Path("report.html").read_bytes()
    os.symlink("orders.csv", "link.html")
    command.refuses("report run --out link.html --overwrite", "another place")
    command.refuses("report nowhere", "does not exist")


def test_without_matplotlib_the_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    command.refuses("report run", "[plot]")


@pytest.mark.slow
def test_a_sweep_has_its_ranking_its_plot_and_its_winner(command):
    write("orders.csv", faulty_orders())
    job = "train --data orders.csv --target late --net dense:2 --epochs 3"
    swept = json.loads(command.run(f"sweep --out grid --grid lr=0.1,1e-5 --print-json -- {job}"))
    page = report(command, "grid")
    assert page.command == swept["command"] and "is more than noise" in page.text
    assert f"The winner: {swept['best']['job']}" in page.text and "winner" in page.chart_texts


@pytest.mark.parametrize(("name", "program"), [("grid", "train"), ("search", "online")])
def test_a_released_sweep_gets_a_page(command, name, program):
    shutil.copytree(ROOT / "tests/stored/sweep-1", ".", dirs_exist_ok=True)
    page = report(command, name)
    assert page.command.startswith(f"mptrain {program} ") and "winner" in page.chart_texts


def browse(page, profile):
    """The page as Chromium has it once loaded, and all that it asked for or complained of."""
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    line = [shutil.which("chromium"), *flags.split(), f"--user-data-dir={profile}"]
    done = subprocess.run([*line, page.absolute().as_uri()], capture_output=True, check=True)
    complaints = [own for own in done.stderr.decode().splitlines() if "CONSOLE" in own]
    return done.stdout.decode(), complaints


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_in_a_browser_no_script_runs_and_nothing_is_asked_for(command, tmp_path):
    """The policy makes the browser complain of every script and of every request."""
    hostile_table(command)
    hostile_photos(command)
    for folder in (f"{FOLDER}/run", "photo-run"):
        written = report(command, folder)
        source, complaints = browse(Path("report.html"), tmp_path / "profile")
        shown = Page(source)
        assert not complaints and "<title>Model report" in source
        assert IMAGE in shown.text and shown.images == written.images
    # Had the names been taken as markup, the browser would have refused them, and said so.
    Path("broken.html").write_text(written.source.replace("<h1>", f"{SCRIPT}{IMAGE}<h1>"), "utf-8")
    source, complaints = browse(Path("broken.html"), tmp_path / "profile")
    assert "<title>Model report" in source
    assert any("asked.png" in line for line in complaints)
    assert any("script" in line for line in complaints)
