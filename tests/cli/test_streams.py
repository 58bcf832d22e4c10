"""`predict` on long files and on pipes, its forms of output, and --rejects."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import mptrain
from mptrain.cli.cell_texts import float_texts
from mptrain.cli.writers import write_table
from mptrain.data.tables import chunking
from mptrain.data.tables.formats import delimited, text_file
from tests.processes import ROOT

HEADER = "id,size,day,colour,sold"
LINES = [
    f"{n},{n * 37 % 100}.5,2024-{n % 12 + 1:02}-{n * 7 % 28 + 1:02},{'rgb'[n % 3]},"
    + ("yes" if n * 37 % 100 > 60 else "no")
    for n in range(300)
]
BAD = [*LINES[:250], "250,abc,2024-01-01,r,no", "251,7", *LINES[252:]]


def text_of(lines):
    return "\n".join([HEADER, *lines, ""])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    (folder / "t.csv").write_text(text_of(LINES))
    settings = {"epochs": 1, "workers": 1, "quiet": True, "split": "random", "effort": "fast"}
    mptrain.train(data=folder / "t.csv", target="sold", out=folder / "run", **settings)
    return folder / "run"


@pytest.fixture
def files(command):
    Path("t.csv").write_text(text_of(LINES))
    Path("bad.csv").write_text(text_of(BAD))


def in_chunks(monkeypatch, rows):
    monkeypatch.setattr(chunking, "CHUNK", chunking.ChunkSize(rows, 2**20))
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 50)
    monkeypatch.setattr(delimited, "SAMPLE_BYTES", 200)
    monkeypatch.setattr(delimited, "HELD_LINES", 1)


def give_stdin(monkeypatch, text):
    reader, writer = os.pipe()
    os.write(writer, text.encode())
    os.close(writer)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.FileIO(reader)))


def test_floats_are_written_as_numpy_writes_them():
    random = np.random.default_rng(0)
    any_bits = random.integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
    usual = np.exp(random.uniform(-32, 15, 60_000))
    short = random.integers(10**4, size=9000) / 10.0 ** random.integers(9, size=9000)
    ties = random.integers(2**12, size=9000) / 2.0 ** random.integers(14, size=9000)
    powers = np.float32([*2.0 ** np.arange(-50, 30), *10.0 ** np.arange(-15, 9), 0])
    edges = [powers, np.nextafter(powers, 0), np.nextafter(powers, 1e9), -powers]
    values = np.concatenate([any_bits, usual, short, ties, *edges], dtype=np.float32)
    assert float_texts(values) == list(map(str, values))


def test_every_form_holds_the_same_cells(tmp_path):
    texts = ["a,b", 'say "hi"', "", None, "=1+1", "two\r\nlines", "é%s", "007"]
    numbers = np.ma.masked_array(np.float32([0.1, 1e-7, 3e20, 0, -2, 5, 6, 7]), np.arange(8) == 3)
    columns = [("t'e\"xt%", texts), ("n", numbers), ("whole", [None, *range(7)])]
    columns.append(("truth", [None] + [True, False] * 3 + [None]))
    parts = [[(name, cells[some]) for name, cells in columns] for some in (np.s_[:1], np.s_[1:])]
    for suffix in ("csv", "jsonl", "parquet"):
        assert write_table(tmp_path / f"out.{suffix}", parts) == 8
    expected = {name: np.ma.asarray(cells, object).tolist() for name, cells in columns}
    stored = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert list(map(str, stored.schema.types)) == ["string", "float", "int64", "bool"]
    assert stored.to_pydict() == expected
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines()))
    expected["n"] = [0.1, 1e-7, 3e20, None, -2, 5, 6, 7]
    assert {name: [row[name] for row in lines] for name in expected} == expected
    with open(tmp_path / "out.csv", newline="") as file:
        _, *rows = csv.reader(file)
    assert [row[0] for row in rows] == [*texts[:3], "", "'=1+1", *texts[5:]]
    assert rows[1][1:] == ["1e-07", "0", "True"] and rows[3][1] == ""


def test_the_bits_do_not_depend_on_the_chunks(run, command, files, monkeypatch):
    line = f"predict {run} --data t.csv --id id"
    whole = command.run(line)
    for rows in (7, 64):
        in_chunks(monkeypatch, rows)
        assert command.run(line) == whole
    assert command.run(f"{line} --workers 2") == whole


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet", "out.npy", None])
def test_a_late_bad_cell_leaves_no_output(out, run, command, files, monkeypatch):
    in_chunks(monkeypatch, 50)
    Path("bad.csv").write_text(text_of(BAD[:251]))
    flag = f"--out {out}" if out else ""
    command.refuses(f"predict {run} --data bad.csv {flag}", "'abc' in data row 251")
    assert sorted(os.listdir()) == ["bad.csv", "t.csv"]


def test_rejected_rows_are_listed_and_stay_aligned(run, command, files, monkeypatch):
    clean = command.rows(f"predict {run} --data t.csv --id id")
    in_chunks(monkeypatch, 50)
    line = f"predict {run} --data bad.csv --rejects rejects.csv"
    found = command.rows(f"{line} --id id")
    assert "2 rows that could not be read" in command.log
    assert found[:250] + found[252:] == clean[:250] + clean[252:]
    assert [list(row.values()) for row in found[250:252]] == [["250", "", "", ""], [""] * 4]
    word, short = csv.DictReader(io.StringIO(Path("rejects.csv").read_text()))
    assert [word[key] for key in ("line", "row", "column", "text")] == [
        "252",
        "251",
        "size",
        BAD[250],
    ]
    assert "'abc' is not a number" in word["reason"] and "fewer cells" in short["reason"]
    assert command.json(f"{line} --out out.npy")["rejected"] == 2
    assert np.flatnonzero(np.isnan(np.load("out.npy")).any(1)).tolist() == [250, 251]
    assert command.json(line)["prediction"][250:252] == [None, None]
    command.run(f"predict {run} --data t.csv --rejects rejects.csv")
    assert Path("rejects.csv").read_text().count("\n") == 1


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_only_earlier_outputs_are_replaced(suffix, run, command, files):
    line = f"predict {run} --data bad.csv --id id"
    for _ in range(2):
        command.run(f"{line} --out out.{suffix} --rejects rejects.{suffix}")
    command.refuses(f"{line} --out rejects.{suffix}", "--overwrite")
    command.refuses(f"{line} --rejects out.{suffix}", "--overwrite")
    command.refuses(f"{line} --rejects bad.csv --overwrite", "the file of --data")
    pyarrow.parquet.write_table(pyarrow.table({"prediction": [1.5]}), "mine.parquet")
    command.refuses(f"{line} --out mine.parquet", "--overwrite")


def test_a_messy_file_on_stdin(run, command, files, monkeypatch):
    expected = command.run(f"predict {run} --data t.csv")
    semicolons = text_of(LINES).replace(",", ";").replace(".", ",")
    give_stdin(monkeypatch, f"\ufeffSales\n\n{semicolons}Total;15000;;;\n\nSource: the shop\n")
    assert command.run(f"predict {run} --data -") == expected
    give_stdin(monkeypatch, json.dumps(list(csv.DictReader(io.StringIO(text_of(LINES))))))
    assert command.run(f"predict {run} --data -") == expected


def test_a_pipe_is_checked_only_for_its_spelling(run, command, monkeypatch):
    moved = text_of(line.replace(".5,", "000.5,") for line in LINES)
    Path("moved.csv").write_text(moved)
    command.refuses(f"predict {run} --data moved.csv", "--allow-drift")
    give_stdin(monkeypatch, moved)
    assert len(command.rows(f"predict {run} --data -")) == 300
    give_stdin(monkeypatch, moved.replace(".5,", "%,"))
    command.refuses(f"predict {run} --data -", "has percentages")


def start(run, *flags):
    command = [sys.executable, "-m", "mptrain", "predict", run, "--data", "-", *flags]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    return subprocess.Popen(command, **pipes, env=environment, text=True, bufsize=1)


def ask(process, line):
    """Hangs, until the test's time is up, unless the line is answered before the next is sent."""
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().rstrip("\n")


def test_a_slow_pipe_of_csv_is_answered_line_by_line(run, command, files):
    header, *expected = command.run(f"predict {run} --data t.csv").splitlines()
    with start(run, "--rejects", "rejects.csv") as process:
        print(f"A title\n\n{HEADER}", file=process.stdin, flush=True)
        assert ask(process, LINES[0]) == header
        assert process.stdout.readline().strip() == expected[0]
        assert ask(process, BAD[250]) == ask(process, BAD[251]) == ",,"
        assert Path("rejects.csv").read_text().count("\n") == 3
        assert [ask(process, line) for line in LINES[1:30]] == expected[1:30]
        print('30,10.5,2024-07-15,"r', file=process.stdin, flush=True)
        assert ask(process, '",no') == expected[30]
        assert process.communicate()[0] == "" and process.returncode == 0


def test_a_slow_pipe_of_json_is_answered_line_by_line(run, command, files):
    expected = command.run(f"predict {run} --data t.csv --json-lines").splitlines()
    rows = list(map(json.dumps, csv.DictReader(io.StringIO(text_of(LINES)))))
    with start(run, "--json-lines", "--rejects", "rejects.jsonl") as process:
        assert [ask(process, row) for row in rows[:5]] == expected[:5]
        assert set(json.loads(ask(process, '{"size": 3,')).values()) == {None}
        assert json.loads(ask(process, '{"size": 3}'))["prediction"]
        assert process.communicate()[0] == "" and process.returncode == 0


def test_a_slow_pipe_stops_once_it_shows_an_earlier_guess_to_be_wrong(run):
    with start(run) as process:
        assert ask(process, f"{HEADER}\n1,1.234,2024-01-01,r,no").startswith("prediction")
        errors = process.communicate("2,1.234.567,2024-01-01,r,no\n")[1]
    assert process.returncode == 2 and "earlier rows were misread: give --decimal comma" in errors
