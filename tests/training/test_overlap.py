"""What the parent does beside the workers, and runs that go side by side, change no result."""

import threading

import pytest

from mptrain.api.run import run_training
from mptrain.api.settings import gather_settings
from mptrain.errors import RunError
from mptrain.runs.folder import RunFolder
from mptrain.runtime.pool import ProcessPool
from mptrain.runtime.segment import NoSharedMemory
from mptrain.training.run import Hooks
from mptrain.training.trainer import Trainer
from tests.training.runs import assert_same_run, run, untimed


@pytest.fixture(scope="module")
def pool():
    with ProcessPool(3) as pool:
        yield pool


def test_a_block_is_saved_as_it_ended_while_the_workers_train_the_next(
    base, out, tmp_path, pool, monkeypatch
):
    settings = base | {"epochs": 3, "average": 10}
    run(**settings, out=tmp_path / "in turn")
    saves = []
    write = RunFolder.write_checkpoint

    def watched(folder, model, settings, fingerprints, point):
        saves.append((point.progress.step, point.state.updates, pool.ready))
        write(folder, model, settings, fingerprints, point)

    monkeypatch.setattr(RunFolder, "write_checkpoint", watched)
    run_training(gather_settings(settings | {"out": out}), pool)
    assert saves == [(0, 0, False), (19, 19, False), (38, 38, False), (57, 57, True)]
    assert_same_run(out, tmp_path / "in turn")


def test_a_save_that_is_due_is_made_even_if_the_run_fails_first(base, out, tmp_path, pool):
    hooks = Hooks(on_block=lambda block: 1 / (block.block - 2) and None)
    with pytest.raises(ZeroDivisionError):
        run_training(gather_settings(base | {"epochs": 3, "out": out}), pool, hooks=hooks)
    run(**base, epochs=2, out=tmp_path / "short")
    assert_same_run(out, tmp_path / "short")


def test_a_failed_save_ends_the_run_and_nothing_is_written_after_it(base, out, monkeypatch):
    saves = []

    def full(*given):
        saves.append(given)
        raise RunError("the disk is full")

    monkeypatch.setattr(RunFolder, "write_checkpoint", full)
    with ProcessPool(1) as pool, pytest.raises(RunError, match="disk is full"):
        run_training(gather_settings(base | {"epochs": 3, "out": out}), pool)
    assert len(saves) == 1


@pytest.fixture
def folds(base):
    return base | {"epochs": 2, "folds": 5}


def watch_folds(monkeypatch, watch):
    train = Trainer.train_apart

    def watched(trainer, *given):
        watch(trainer.run.pool)
        return train(trainer, *given)

    monkeypatch.setattr(Trainer, "train_apart", watched)


def test_folds_share_out_the_workers_and_score_as_in_turn(folds, out, tmp_path, pool, monkeypatch):
    in_turn = run(**folds, out=tmp_path / "in turn")
    shares = []
    watch_folds(monkeypatch, lambda own: shares.append(own.workers))
    result = run_training(gather_settings(folds | {"out": out}), pool)
    assert sorted(shares) == [1, 1, 1, 1, 2]
    assert untimed(result) == untimed(in_turn)


def test_folds_with_a_time_limit_each_have_all_the_workers(folds, out, pool, monkeypatch):
    shares = []
    watch_folds(monkeypatch, lambda own: shares.append(own.workers))
    run_training(gather_settings(folds | {"out": out, "max_time": "1h"}), pool)
    assert shares == [3] * 5


def test_folds_that_do_not_fit_in_memory_together_take_turns(folds, out, pool, monkeypatch):
    def refuse_parts(own):
        if own is not pool:
            raise NoSharedMemory("too little")

    watch_folds(monkeypatch, refuse_parts)
    assert run_training(gather_settings(folds | {"out": out}), pool)["cv_error"] < 0.5


def test_a_worker_that_dies_in_one_fold_is_named_and_ends_them_all(folds, out, monkeypatch):
    with ProcessPool(2) as pool:
        victim = pool.processes[1]
        watch_folds(monkeypatch, lambda own: victim in own.processes and victim.kill())
        threads = threading.active_count()
        with pytest.raises(RunError, match=rf"worker 1 \(process {victim.pid}\) was killed"):
            run_training(gather_settings(folds | {"out": out}), pool)
        assert threading.active_count() == threads
