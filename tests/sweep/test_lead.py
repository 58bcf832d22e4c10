import json

import numpy as np
import pytest

from mptrain.cli.ranking import report
from mptrain.inference.scored import Scored
from mptrain.runs.held_out import write_held_out
from mptrain.runs.ownership import HELD_OUT
from mptrain.sweep.results.lead import winners_lead
from mptrain.sweep.results.tables import Tables
from tests.sweep.test_tables import ranked, record


def scored_on(job, rows, error, split="random", varied=None, settings=None):
    result = {"val_error": error, "val_loss": error, "val_rows": rows, "split": split}
    return record(job, settings, varied=varied, **result)


def held_out(folder, job, errors, units=None):
    errors = np.asarray(errors, np.float32)
    rows = np.arange(len(errors))
    scored = Scored(rows, rows if units is None else units, errors, errors, False)
    (folder / job).mkdir()
    write_held_out(folder / job / HELD_OUT, scored)
    return scored_on(job, scored.digest, scored.metrics.error)


def test_only_jobs_that_were_scored_alike_are_ranked(tmp_path):
    records = [
        scored_on("easy", "9-b", 0.0),
        scored_on("a", "9-a", 0.3, "groups"),
        scored_on("leaky", "9-a", 0.1),
        scored_on("b", "9-a", 0.2, "groups"),
        record("bare", train_error=0.0),
    ]
    assert ranked(*records) == ["b", "a"]
    found = json.loads(report(Tables(records, []), tmp_path.joinpath, True))
    assert found["best"]["job"] == "b"
    assert {own["job"]: own["reason"] for own in found["unranked"]} == {
        "easy": "scored on other rows",
        "leaky": "scored with another split or other weights",
        "bare": "not validated",
    }
    text = report(Tables(records[:2], []), tmp_path.joinpath, False)
    assert "No job wins" in text and "easy, a" in text and "To repeat" not in text


def test_results_without_a_digest_go_by_their_settings():
    usual = {"data": "a.csv", "val_split": 0.2}
    records = [
        record("old", usual, val_error=0.2, val_loss=0.2),
        scored_on("new", "9-a", 0.3, settings=usual),
        record("other", usual | {"val_split": 0.5}, val_error=0.1, val_loss=0.1),
    ]
    assert ranked(*records) == ["old", "new"]


def test_split_seeds_are_repeats_if_every_setting_has_the_same():
    errors = {("a", 0): 0.1, ("a", 1): 0.5, ("b", 0): 0.2, ("b", 1): 0.3, ("c", 0): 0.0}
    records = [
        scored_on(f"{net}{seed}", f"9-{seed}", error, varied={"net": net, "split_seed": seed})
        for (net, seed), error in errors.items()
    ]
    tables = Tables(records, ["net", "split_seed"])
    assert [entry.best.job for entry in tables.ranking()] == ["b0", "a0"]
    assert [row["net"] for row in tables.summary()] == ["b", "a", "c"]


@pytest.mark.parametrize(
    ("units", "others", "is_clear"),
    [(None, 0, True), (np.arange(400) // 4, 0, False), (None, 40, False)],
)
def test_a_lead_is_paired_and_allows_for_groups_and_for_many(units, others, is_clear, tmp_path):
    rows = np.arange(400)
    records = [
        held_out(tmp_path, "a", rows < 100, units),
        held_out(tmp_path, "b", rows < 108, units),
    ]
    records += [scored_on(f"c{n}", records[0].result["val_rows"], 0.5) for n in range(others)]
    lead = winners_lead(Tables(records, []), tmp_path.joinpath)
    assert lead == ("b", "val_error", pytest.approx(0.02), is_clear, "rows")
    words = "is more than noise" if is_clear else "is within noise"
    assert words in report(Tables(records, []), tmp_path.joinpath, False)


def test_the_best_of_equal_jobs_seldom_has_a_clear_lead(tmp_path):
    random = np.random.default_rng(0)
    clear = 0
    for sweep in range(30):
        jobs = [held_out(tmp_path, f"{sweep}-{n}", random.random(200) < 0.3) for n in range(3)]
        clear += winners_lead(Tables(jobs, []), tmp_path.joinpath).is_clear
    assert clear <= 2


@pytest.mark.parametrize(("second", "is_clear"), [(0.21, False), (0.4, True)])
def test_without_rows_a_lead_goes_by_intervals_and_then_by_seeds(second, is_clear, tmp_path):
    def lead(records, keys=()):
        return winners_lead(Tables(records, keys), tmp_path.joinpath)[-2:]

    errors = {"a": 0.2, "b": second}
    ends = {k: {"val_error_low": v - 0.03, "val_error_high": v + 0.03} for k, v in errors.items()}
    assert lead([record(k, val_error=v) for k, v in errors.items()]) == (None, None)
    with_ends = [record(k, val_error=v, **ends[k]) for k, v in errors.items()]
    assert lead(with_ends) == (is_clear, "intervals")
    seeded = [
        record(f"{net}{seed}", varied={"net": net, "seed": seed}, val_error=error + seed / 100)
        for net, error in errors.items()
        for seed in range(3)
    ]
    assert lead(seeded, ["net", "seed"]) == (is_clear, "seeds")
