"""A table gives one model, however it is saved and however many threads read it."""

import random
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mptrain.cli.main import main
from mptrain.errors import InputError
from tests.online.support import learned, online, refusal, start
from tests.online.tables.logs import LONG, columns_of, learn, log, predict, run, save


def weights(model="model"):
    return learned(model)[1]


def varied(rows):
    """A log with every kind of column, and gaps in each."""
    random = np.random.default_rng(3)
    table = log(rows)
    table["price"] = random.lognormal(0, 2, rows).round(2) - 1
    table["mobile"] = random.random(rows) < 0.5
    table["at"] = pd.Timestamp("2024-02-27") + pd.to_timedelta(random.integers(0, 9e5, rows), "s")
    table["city"] = random.choice(["Köln", 'a "b"', "x, y", "東京"], rows)
    table["ad_id"] = pd.array(random.integers(2**60, 2**60 + 50, rows), "Int64")
    seen = table["at"] + pd.to_timedelta(random.integers(0, 1000, rows), "ms")
    table["seen"] = seen.dt.strftime("%Y-%m-%dT%H:%M:%S.%f").str.rstrip("0").str.rstrip(".") + "Z"
    table["version"] = random.choice([f"{n // 4}.{n % 4}{'.1' * (n % 2)}" for n in range(40)], rows)
    table["zone"] = random.choice([f"+{n:02}:00" for n in range(13)], rows)
    words = random.choice(["red", "shoes", "for", "sale", "née", "cheap", "blue"], (rows, 6))
    table["title"] = list(map(" ".join, words))
    for name in ("price", "at", "seen", "city", "ad_id", "title"):
        table[name] = table[name].mask(random.random(rows) < 0.1)
    return table


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("log.parquet", {}),
        ("log.parquet", {"use_dictionary": False, "row_group_size": 70}),
        ("log.csv.gz", {}),
        ("log.tsv", {"sep": "\t", "lineterminator": "\r\n"}),
        ("dressed.csv", {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "quoting": 1}),
    ],
)
def test_every_format_gives_the_same_weights(name, options):
    rows = varied(600)
    learn(save(rows), model="plain")
    learn(save(rows[rows.columns[::-1]], name, **options))
    assert weights() == weights("plain")
    kinds = {name: own.kind for name, own in columns_of().items() if own.kind != "category"}
    assert kinds == {
        "visits": "number",
        "price": "number",
        "at": "date",
        "seen": "date",
        "title": "text",
    }
    assert len(columns_of()) == len(rows.columns) - 1


def test_parquet_gives_the_same_weights_without_pyarrow(monkeypatch, capsys):
    learn(save(varied(600), "log.parquet"), model="plain")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert main(["online", "-d", "log.parquet", "--target", "click", "-b16", "-f", "model"]) == 0
    assert weights() == weights("plain")
    assert capsys.readouterr().err.count("[arrow]") == 1


def test_a_cut_last_row_is_refused_with_the_way_to_go_on():
    Path("cut.csv").write_text(Path(save(log(300))).read_text() + "site 3,10")
    with pytest.raises(InputError, match=r"line 302 has fewer cells.*--lenient"):
        learn("cut.csv")
    assert learn("cut.csv", "--lenient")["examples"] == 301


@pytest.mark.parametrize("name", ["log.xlsx", "log.jsonl"])
def test_workbooks_and_json_give_the_same_weights(name):
    rows = log(300)
    learn(save(rows), model="plain")
    learn(save(rows, name))
    assert weights() == weights("plain")


def test_a_long_table_is_the_same_in_any_format_for_any_workers():
    rows = log(LONG)
    learn(save(rows), "--workers 1", "one")
    save(rows, "log.parquet", row_group_size=40_000)
    save(rows[:100], "parts/part-1.csv")
    save(rows[100:90_000][rows.columns[::-1]], "parts/part-2.parquet")
    save(rows[90_000:], "parts/part-10.parquet")
    for data, workers in (("log.csv", 3), ("log.parquet", 2), ("parts", 4)):
        assert learn(data, f"--workers {workers}")["examples"] == LONG
        assert learned("model") == learned("one")


def test_partitions_are_columns():
    rows = log(900).sort_values("site", kind="stable")
    for site, own in rows.groupby("site"):
        save(own.drop(columns="site"), f"parts/site={site}/0.parquet")
    learn("parts")
    assert set(columns_of()) == {"site", "user_id", "visits"}


def test_nested_and_dotted_columns_of_parquet():
    rows = log(400)
    learn(save(rows.rename(columns={"site": "page.site"}), "flat.parquet"), model="flat")
    rows["site"] = [{"site": site} for site in rows["site"]]
    learn(save(rows.rename(columns={"site": "page"}), "nested.parquet"))
    assert weights() == weights("flat")


def test_the_quick_splitter_agrees_with_the_careful_one():
    from mptrain.data.preprocessing import ReadOptions
    from mptrain.data.tables.chunking import ChunkSize
    from mptrain.data.tables.source import table_chunks
    from mptrain.online.tables.reading import QuickOpener

    def cells(opener):
        chunks = table_chunks("log.csv", ["c"], ReadOptions(), True, ChunkSize(5, 99), None, opener)
        return [
            (table.row_cells(row), table.origin(row).line)
            for table in chunks
            for row in range(table.rows)
        ]

    plain = ["", "x", "12", '"a,b"', '"say ""hi"""', '""', " é ", '"two\nlines"']
    for seed in range(12):
        draw = random.Random(seed)
        lines = [",".join(draw.choices(plain, k=3)) for _ in range(500)]
        for odd in draw.sample(["", "a,B,c", "# note", '5" disk,1,2', ",,"], seed % 3):
            lines.insert(draw.randrange(300, 500), odd)
        Path("log.csv").write_text("\n".join(["a,b,c", *["p,1,2"] * 300, *lines, "q,1,2\n" * 50]))
        assert cells(QuickOpener) == cells(None)


@pytest.mark.slow
def test_no_row_is_lost_where_rows_become_shorter():
    rows = log(2 * LONG)
    rows.loc[:LONG, "site"] += " and a long name"
    assert learn(save(rows))["examples"] == len(rows)
    learn(save(rows, "log.parquet"), model="other")
    assert weights() == weights("other")


def test_new_rows_may_have_other_orders_cases_and_more_columns():
    learn(save(log()))
    new = log(200, 2)
    expected = predict(save(new, "new.csv"))
    other = new[["visits", "site", "user_id"]].assign(extra="x", site=new["site"].str.upper())
    other = other.astype({"user_id": float}).rename(columns={"user_id": "User ID"})
    for name in ("other.csv", "other.parquet"):
        assert (predict(save(other, name)) == expected).all()


def test_a_column_that_new_rows_lack_is_named(capsys):
    learn(save(log()))
    save(log(50).drop(columns="site"), "new.csv")
    assert "lacks columns that the model needs: 'site'" in refusal(
        "new.csv -i model -t --quiet", capsys
    )
    assert len(predict("new.csv", "--drop site")) == 50


@pytest.mark.slow
def test_continuing_changes_no_bit():
    rows = log(LONG)
    learn(save(rows, "all.parquet"), "-q site,user_id", "whole")
    learn(save(rows[:100_000], "first.parquet"), "-q site,user_id", "half")
    run(f"-d {save(rows[100_000:], 'second.parquet')} -i half -f model")
    assert weights() == weights("whole")


def test_passes_hold_out_and_a_cache_changes_nothing():
    result = learn(save(log()), "--passes 3", "plain")
    assert result["passes"] == 3 and 0.7 < result["auc"] < 0.85
    for _ in range(2):
        learn("log.csv", "--passes 3 -c")
        assert weights() == weights("plain")
    learn("log.csv", "--passes 3 -c --drop site")
    learn("log.csv", "--passes 3 --drop site", "plain")
    assert weights() == weights("plain")


def test_the_cache_of_a_folder_follows_its_parts():
    learn(save(log(500)), model="first")
    save(log(500), "parts/1.csv")
    assert run("-d parts -i first -c")["examples"] == 500
    save(log(300, 2), "parts/2.csv")
    assert run("-d parts -i first -c")["examples"] == 800
    save(log(200, 2), "parts/2.csv")
    assert run("-d parts/ -i first -c")["examples"] == 700
    assert run("-d parts/ -i first -c")["examples"] == 700


def test_a_file_without_a_header():
    rows = log(500).assign(user_id=lambda own: "u" + own["user_id"].astype(str))
    run(f"-d {save(rows, header=False)} --no-header --target 4 -f model")
    expected = predict("log.csv")
    assert (predict(save(rows.drop(columns="click"), "new.csv", header=False)) == expected).all()


@pytest.mark.slow
def test_a_pipe_is_learned_as_a_file_is_and_answered_row_by_row():
    learn(save(log(LONG)), model="file")
    process = start("--target click -b 16 -f model --quiet")
    process.communicate(Path("log.csv").read_bytes())
    assert weights() == weights("file")
    expected = predict(save(log(3, 2), "new.csv"))
    header, *lines = Path("new.csv").read_bytes().splitlines(keepends=True)
    with start("-i model -t -p - --quiet") as process:
        process.stdin.write(header)
        for line, chance in zip(lines, expected, strict=True):
            process.stdin.write(line)
            process.stdin.flush()
            assert float(process.stdout.readline()) == chance


@pytest.mark.slow
def test_a_signal_ends_a_run_on_a_silent_pipe_and_saves_its_model():
    learn(save(log(500)), model="first")
    with start("-i first -f model -p - --quiet") as process:
        process.stdin.write(Path("log.csv").read_bytes())
        process.stdin.flush()
        assert all(process.stdout.readline() for _ in range(500))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
    run("-d log.csv -i first -f file")
    assert weights() == weights("file")


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        ("site 1,1007,3,maybe", "", "row 100001: in 'click', 'maybe'"),
        ("site 1,1007,3,2", "", "row 100001: in 'click', '2' is a class"),
        ("site 1,1007,3", "", "line 100002"),
        ("site 1,1007,many,1", "--strict_parse", "row 100001: in 'visits', 'many'"),
    ],
)
def test_a_bad_row_far_down_is_named(line, flags, message, capsys):
    lines = Path(save(log(LONG))).read_text().splitlines()
    Path("log.csv").write_text("\n".join([*lines[:100_001], line, *lines[100_001:]]))
    assert message in refusal(f"log.csv --target click -b 16 -f model --quiet {flags}", capsys)
    assert not Path("model").exists()
    if not flags:
        assert online("log.csv --target click -b 16 -f model --quiet --lenient") == 0
        assert "row 100001" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("log.csv", "--target"),
        ("log.csv --target clicks", "is it 'click'?"),
        ("log.csv --target click -q su", "takes full names, as in -q user,item"),
        ("log.csv --target click -q site,sight", "no column 'sight'"),
        ("log.csv --target click -q site,click", "it is the target"),
        ("log.csv --target click --shuffle -p answers", "--shuffle"),
        ("log.csv --target click --cb_adf", "--cb_adf"),
        ("log.csv --target click -f log.csv", "log.csv"),
        ("log.csv --target click --positive 2", "2"),
        ("log.csv --target click --readable_model text", "mptrain explain"),
        ("none.csv --target click", "none.csv"),
        ("cut.parquet --target click", "cut.parquet"),
        ("empty.csv --target click", "no rows"),
        ("lines.txt -i model -t", "lines.txt"),
    ],
)
def test_mistakes_get_one_line(flags, message, capsys):
    learn(save(log(200)))
    Path("cut.parquet").write_bytes(Path(save(log(200), "cut.parquet")).read_bytes()[:-99])
    Path("empty.csv").write_text("site,click\n")
    Path("lines.txt").write_text("1 |a x\n-1 |a y\n")
    assert message in refusal(f"{flags} --quiet", capsys)


@pytest.mark.slow
def test_a_sweep_varies_crosses_of_columns():
    one, other = np.random.default_rng(0).integers(2, size=(2, 500))
    rows = {"ad slot": one, "size": other, "my own": one, "hour": one[::-1], "click": one ^ other}
    shared = ["--data", save(pd.DataFrame(rows)), "--target", "click", "--drop", "my own"]
    varied = ["--grid", 'q=,"ad slot,size"', "--grid", 'lrq=,"hour,size,2"']
    assert main(["sweep", "--out", "runs", *varied, "--", "online", *shared, "-b", "12"]) == 0
    results = pd.read_csv("runs/results.csv")
    assert len(results) == 4 and ((results["auc"] > 0.9) == results["quadratic"].notna()).all()
