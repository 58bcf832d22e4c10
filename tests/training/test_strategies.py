import itertools

import numpy as np
import pytest

import mptrain
from mptrain.engines.engine import State
from mptrain.net.model import read_model
from mptrain.runs.progress import StrategyState
from mptrain.settings.settings import Settings
from mptrain.training.strategies import StrategyContext, apply_strategies
from tests.training.runs import assert_same_run, bits, column, rows, run, tensors


def groups(values):
    settings = Settings(**values)
    return settings.strategies, settings.optimizer


def actions(errors, graph=None, **settings):
    """What the strategies do after blocks with these errors, block 0 first."""
    strategy = StrategyState()
    done = []
    state = State(graph.initial_tensors(0) if graph else {})
    for error in errors:
        before = state if settings.get("greedy") and done else None
        context = StrategyContext(*groups(settings), graph, strategy, error, state, before)
        done.append(apply_strategies(context))
        strategy = context.strategy
    return done


@pytest.fixture
def graph(base, out):
    run(**base, epochs=0, out=out)
    return read_model(out).graph


def test_back_off_and_greedy_compare_with_the_weights_that_were_kept():
    assert actions([5, 4, 6, 5, 5], back_off=0.5) == ["", "", "backed off", "", ""]
    both = "backed off, undone"
    assert actions([5, 4, 6, 5, 3], back_off=0.5, greedy=True) == ["", "", both, both, ""]


def test_momentum_rises_during_a_stall_and_drops_after_it():
    done = actions([5, 4, 3.99, 3.98, 3.97, 3, 2], add_momentum=0.4, momentum=0.1)
    assert done == ["", "", "momentum 0.5", "momentum 0.9", "momentum 0.99", "momentum dropped", ""]


def test_the_second_optimiser_runs_for_its_blocks():
    done = actions([5, 4, 4, 4, 4, 3], optimizer="sgd", hybrid="adam", hybrid_blocks=2)
    assert done == ["", "", "switched to adam", "", "switched to sgd", ""]


@pytest.mark.parametrize(
    ("rule", "errors", "blocks"),
    [
        ({"restart_above": 2}, [9, 8, 7, 6, 5, 1, 1, 1], [2, 4]),
        ({"restart_margin": 1}, [9, 8, 7.6, 7.2, 9, 5, 4.5, 4, 3.9, 3.8], [3, 9]),
    ],
)
def test_when_restarts_come(rule, errors, blocks, graph):
    done = actions(errors, graph, restart_blocks=2, **rule)
    assert [block for block, action in enumerate(done) if action] == blocks


@pytest.fixture
def rough(base, files):
    """Small blocks and long steps, so that the error goes up and down."""
    steps = {"optimizer": "sgd", "lr": 0.1, "batch_size": 8, "block_size": 16, "blocks": 14}
    return base | steps | {"val": files["val"], "metric": "loss"}


def test_greedy_ends_with_the_best_weights(rough, out):
    run(**rough | {"blocks": 15}, greedy=True, out=out)
    assert column(out, "action") == ["" if row["best"] else "undone" for row in rows(out)]
    assert "undone" in column(out, "action") and sum(column(out, "best")) > 2
    assert bits(out, "best").items() <= bits(out).items()


def test_back_off_lowers_the_rate_of_the_next_block(rough, out):
    run(**rough, back_off=0.8, out=out)
    rises = [b > a for a, b in itertools.pairwise(column(out, "val_loss"))]
    assert any(rises)
    np.testing.assert_allclose(column(out, "lr")[2:], 0.1 * 0.8 ** np.cumsum(rises)[:-1])


def test_added_momentum_reaches_the_updates(rough, out, tmp_path):
    """Every block but block 0 stalls, so from block 2 on the momentum is 0.99."""
    settings = rough | {"blocks": 2, "batch_size": 16}
    run(**settings, add_momentum=0.99, stall=0.999, out=out)
    for blocks in (0, 1, 2):
        run(**settings | {"blocks": blocks}, out=tmp_path / str(blocks))
    start, first, second = (tensors(tmp_path / str(n))["dense2.weight"] for n in range(3))
    expected = second + 0.99 * (first - start)
    np.testing.assert_allclose(tensors(out)["dense2.weight"], expected, atol=1e-6)


def test_a_restart_draws_new_weights_and_keeps_the_best_and_the_frozen(rough, files, out, tmp_path):
    settings = rough | {"net": "dense:16:lr_scale=0 relu dense:3", "normalize": "mean"}
    run(**settings | {"blocks": 0}, out=tmp_path / "start")
    result = run(**settings, restart_above=0, restart_blocks=7, out=out)
    assert [row["block"] for row in rows(out) if row["action"]] == [7, 14]
    start = bits(tmp_path / "start")
    last = bits(out)
    assert {name for name in start if start[name] != last[name]} == {"dense2.weight", "dense2.bias"}
    assert abs(tensors(out)["dense2.weight"]).max() <= 16**-0.5
    kept = mptrain.load(out).evaluate(files["val"])["loss"]
    assert kept == pytest.approx(min(column(out, "val_loss"))) and kept <= result["val_loss"]


def test_hybrid_rprop_takes_one_step_of_its_own_rate_in_a_block(rough, out, tmp_path):
    settings = rough | {"hybrid": "rprop", "hybrid_lr": 0.003, "stall": 0.999}
    run(**settings | {"blocks": 1}, out=tmp_path / "before")
    run(**settings | {"blocks": 2}, out=out)
    moves = tensors(out)["dense2.bias"] - tensors(tmp_path / "before")["dense2.bias"]
    np.testing.assert_allclose(abs(moves), 0.003, rtol=1e-4)
    assert column(out, "lr")[1:] == [0.1, 0.003]


EVERY = [
    {"greedy": True, "momentum": 0.5},
    {"back_off": 0.7},
    {"add_momentum": 0.3},
    {"restart_above": 0.1, "restart_blocks": 4},
    {"restart_margin": 0.3, "restart_blocks": 3},
    {"hybrid": "adam", "hybrid_blocks": 2},
    {"hybrid": "rprop"},
    {"greedy": True, "back_off": 0.7, "add_momentum": 0.3, "hybrid": "adam", "restart_above": 0.1},
]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", EVERY, ids=lambda strategy: "+".join(strategy))
def test_a_strategy_is_kept_across_a_resume_after_every_block(strategy, rough, out, tmp_path):
    run(**rough | strategy, out=tmp_path / "whole")
    assert any(column(tmp_path / "whole", "action")[:-1])
    hooks = {"on_block": lambda block: "paused"}
    for _ in range(rough["blocks"] + 1):
        run(hooks, **rough | strategy, resume=True, out=out)
    assert_same_run(out, tmp_path / "whole")


@pytest.mark.parametrize(("optimizer", "lr"), [("sgd", 2.0), ("rprop", 0.3)])
def test_whole_batches_recover_from_too_long_a_step(optimizer, lr, files, out):
    steps = {"optimizer": optimizer, "lr": lr, "batch_size": 1000, "epochs": 30, "metric": "loss"}
    result = run(data=files["data"], net="dense:3", **steps, greedy=True, back_off=0.5, out=out)
    assert "backed off, undone" in column(out, "action")
    assert result["train_loss"] < 0.9 * column(out, "train_loss")[0]
    measured = mptrain.load(out).evaluate(files["data"])
    assert measured["loss"] == pytest.approx(result["train_loss"], rel=1e-5)
