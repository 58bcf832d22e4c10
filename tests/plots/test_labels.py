"""Plots name the jobs and the winner that the sweep does, and their captions do not overlap."""

import itertools

import numpy as np
import pytest

from mptrain.cli import sweep_plots
from mptrain.cli.ranking import report
from mptrain.plots import pictures
from mptrain.sweep.jobs.job import Job
from mptrain.sweep.results.ledger import Ledger
from mptrain.sweep.results.record import Record


def write_sweep(folder, jobs, **shared):
    """Each job is its varied settings, its validation error and its validation loss."""
    ledger = Ledger(folder)
    for number, (varied, error, loss) in enumerate(jobs):
        name = f"job-{number}"
        ledger.enter(Job("train", name, varied))
        result = {"val_error": error, "val_loss": loss}
        facts = {"varied": varied, "settings": shared | varied, "result": result}
        ledger.write(Record(job=name, command="train", status="done", **facts))
        header = "epoch,train_error,train_loss,val_error,val_loss"
        (folder / name / "metrics.csv").write_text(f"{header}\n1,1,1,{error},{loss}\n")
    return ledger.write_tables()


@pytest.mark.parametrize(
    ("jobs", "shared", "winner"),
    [
        ([({"lr": "0.1"}, 0.2, 0.9), ({"lr": "0.3"}, 0.2, 0.5)], {}, "lr=0.3"),
        ([({"lr": "0.1"}, 0.1, 0.9), ({"lr": "0.3"}, 0.2, 0.5)], {"metric": "loss"}, "lr=0.3"),
        (
            [
                ({"lr": lr, "seed": seed}, error, 1.0)
                for lr, errors in (("0.1", (0.1, 0.9)), ("0.3", (0.3, 0.2)))
                for seed, error in zip("01", errors, strict=True)
            ],
            {},
            "lr=0.3, seed=1",
        ),
    ],
)
def test_the_winner_is_the_sweeps(jobs, shared, winner, tmp_path):
    best = write_sweep(tmp_path, jobs, **shared).ranking()[0].best
    figure = sweep_plots.results(tmp_path, None)
    assert figure.axes[0].lines[-1].get_xdata().tolist() == [0.3]
    assert figure.get_suptitle().endswith(best.job)
    labels = [text.get_text() for text in sweep_plots.curves([tmp_path]).legends[0].get_texts()]
    assert labels[0] == f"{winner} (winner)" and labels[1].startswith("lr=0.1")


def test_no_job_wins_among_different_targets(tmp_path):
    tables = write_sweep(tmp_path, [({"target": "rent"}, 90, 0.1), ({"target": "age"}, 3, 0.9)])
    assert "No job wins" in report(tables, tmp_path.joinpath, as_json=False)
    assert "winner" not in sweep_plots.results(tmp_path, None).get_suptitle()


@pytest.mark.slow
@pytest.mark.parametrize("images", [0, 1, 2])
def test_captions_of_mistakes_do_not_overlap(images):
    name = "WAREHOUSE_WEST/2024-03-05/IMG_MW_20240305_000123_WWW.JPG"
    captions = [[name, f"true: {name}", f"predicted: {name} (99%)"]] * 8
    figure = pictures.mistakes("title", captions, [np.ones((8, 4, 4, 3))] * images)
    figure.set_layout_engine("constrained")
    figure.draw_without_rendering()
    texts = [axes.title for axes in figure.axes] if images else figure.axes[0].texts
    boxes = [text.get_window_extent() for text in texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
