"""A whole run, from settings to result. Commands, sweeps and the Python API all come here."""

import logging
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from mptrain.data.prefetcher import Prefetcher
from mptrain.engines.engine import State
from mptrain.engines.factory import check_engine, engine_options, make_pool
from mptrain.errors import InputError
from mptrain.inference.metrics import Metrics
from mptrain.inference.scoring import eval_crops_for, evaluate, output_prefetcher
from mptrain.net.model import Model, read_model, write_model
from mptrain.runs.folder import Checkpoint, RunFolder, read_result
from mptrain.runs.progress import RANKINGS, Progress
from mptrain.runtime import target
from mptrain.runtime.pool import WorkerPool
from mptrain.runtime.ranks import OneRank, Ranks
from mptrain.settings.config import read_config
from mptrain.settings.schema import Settings
from mptrain.tasks.table.conformal import calibrate_intervals
from mptrain.tasks.table.cross_validation import cross_validate, plan_folds
from mptrain.training.anomaly import run_anomaly
from mptrain.training.baseline import trivial_metrics
from mptrain.training.build import build_graph, layer_table
from mptrain.training.candidate import Candidate
from mptrain.training.defaults import resolve
from mptrain.training.initialize import starting_tensors
from mptrain.training.inputs import Inputs, load_inputs
from mptrain.training.loop import Hooks, Loop
from mptrain.training.recorder import Recorder
from mptrain.training.stepper import Stepper
from mptrain.training.transfer import for_training
from mptrain.version import VERSION

log = logging.getLogger("mptrain")


def run_training(
    settings: Settings,
    pool: WorkerPool | None = None,
    inputs: Inputs | None = None,
    hooks: Hooks | None = None,
    ranks: Ranks | None = None,
) -> dict[str, Any]:
    """Returns what `--print-json` prints. A pool that is given is left running.

    Nothing in the folder changes until all that could be refused has been checked.
    """
    if settings.mpi and not ranks:
        raise InputError("--mpi is only for the command: mpiexec -n 2 mptrain train --mpi ...")
    check_engine(settings)
    ranks = ranks or OneRank()
    with ExitStack() as stack:
        with ranks.together():
            folder = None if ranks.rank else RunFolder(settings)
        with ranks.together():
            pool = pool or stack.enter_context(make_pool(engine_options(settings)))
            inputs = inputs or load_inputs(settings)
            settings = replace(resolve(settings, inputs.train), workers=pool.workers)
            if folder and settings.task == "anomaly":
                return run_anomaly(settings, folder, inputs, pool, hooks or Hooks())
            model = _untrained(settings, inputs)
            folds = plan_folds(settings, inputs)
            model, inputs = for_training(settings, model, inputs, pool)
            stepper = Stepper(settings, model.graph, inputs.train, pool, ranks)
            stack.callback(stepper.close)
            val = Prefetcher(inputs.val, pool.shared, 1, len(inputs.val)) if inputs.val else None
            candidate = Candidate(stepper, model, inputs.val, pool)
            stack.callback(candidate.close)
            recorder = Recorder(settings, model, inputs, folder)
        loop = Loop(stepper, candidate, val, recorder, hooks or Hooks())
        _align(loop)
        with ranks.together():
            point = folder and _take(folder, recorder, inputs, stack)
        point = ranks.first(point)
        assert point
        loop.restore(point)
        del point  # The engine has the weights now.
        reason = loop.reason_to_stop()
        loop.hooks.on_start()
        with ranks.together():
            result = _standing(folder, settings, inputs, reason) if folder and reason else None
            if folder and not result:
                folder.begin(settings, loop.progress.block)
        if result := ranks.first(result):
            log.info(f"the run in {settings.out} is done already")
            return result
        if loop.progress.block:
            log.info(f"resuming after {stepper.sampler.position(loop.progress.step):,} samples")
        stopped = loop.run()
        if settings.profile:
            stepper.log_profile()
        with ranks.together():
            result = _finish(loop, folder, inputs, folds, pool, stopped) if folder else {}
        return ranks.first(result)


def _untrained(settings: Settings, inputs: Inputs) -> Model:
    graph = build_graph(settings, inputs.train.preprocessing)
    if not graph.requires_grad:
        raise InputError("no layer of the network can learn")
    model = Model(graph, inputs.train.preprocessing, {})
    eval_crops_for(model, settings.test_crops)
    log.info(layer_table(graph))
    return model


def _align(loop: Loop) -> None:
    """Ranks must have the same samples, and cut them into the same loads."""
    ranks = loop.ranks
    prints = ranks.gather(loop.recorder.fingerprints)
    with ranks.together():
        if other := next((rank for rank, own in enumerate(prints) if own != prints[0]), None):
            raise InputError(f"the data on rank {other} differs from that on rank 0")
    for prefetcher in filter(None, (loop.stepper.prefetcher, loop.val)):
        prefetcher.capacity = min(ranks.gather(prefetcher.capacity))


def _take(folder: RunFolder, recorder: Recorder, inputs: Inputs, stack: ExitStack) -> Checkpoint:
    """Lock the folder until `stack` closes, and find the point to start from."""
    settings = recorder.settings
    model = recorder.model
    fresh = None
    if not folder.resumes:
        fresh = State(starting_tensors(model.graph, settings, inputs.train))
    stack.enter_context(folder.held())
    # Another run may have saved here between that look and the lock.
    if fresh and not folder.resumes:
        return Checkpoint(Progress(), fresh)
    return folder.read_checkpoint(model, settings, recorder.fingerprints)


def _finish(
    loop: Loop,
    folder: RunFolder,
    inputs: Inputs,
    folds: list[Inputs],
    pool: WorkerPool,
    stopped: str,
) -> dict[str, Any]:
    engine = loop.stepper.engine
    model = loop.model
    test = None
    table = model.preprocessing.table
    regresses = table and table.target and not model.classes and model.graph.main_loss.reports_rmse
    calibrates = regresses and inputs.val and model.target and model.target.array == "y"
    if stopped != "signal" and (inputs.test or calibrates):
        best = read_model(folder.best)
        engine.set_state(State(best.tensors))
        if calibrates and inputs.val:
            best.intervals = calibrate_intervals(engine, best, inputs.val)
            write_model(folder.best, best)
    if stopped != "signal" and inputs.test:
        prefetcher = output_prefetcher(model, inputs.test, pool)
        test = evaluate(engine, model, prefetcher, loop.settings.test_crops)
    crossed: dict[str, Any] | None = {}
    if stopped != "signal" and folds:
        hooks = Hooks(loop.hooks.interrupted, on_progress=loop.hooks.on_progress)

        def train(settings: Settings, fold: Inputs) -> bool:
            return run_training(settings, pool, fold, hooks)["stopped"] != "signal"

        crossed = cross_validate(loop.settings, folds, pool, train, folder.out_of_fold)
    result = _result(loop, test, "signal" if crossed is None else stopped)
    for name, data in (("val", inputs.val), ("test", test and inputs.test)):
        scores = trivial_metrics(model, data)
        result |= {f"{name}_trivial_{k}": score for k, score in scores.items() if score is not None}
    result |= crossed or {}
    facts = {"version": VERSION, "cpu": target.CPU_NAME, "fingerprint": inputs.train.fingerprint}
    folder.write_result(result | facts)
    return result


def _result(loop: Loop, test: Metrics | None, stopped: str) -> dict[str, Any]:
    progress = loop.progress
    best = progress.best
    last = progress.last
    keys = ["train_error", "train_loss", "val_error", "val_loss"]
    keys += RANKINGS.values() if loop.settings.metric in RANKINGS else []
    samples = loop.stepper.sampler.position(progress.step)
    unfinished = progress.seconds - progress.block_began if progress.running.count else 0.0
    training = progress.train_seconds + unfinished
    return {
        **{key: getattr(best, key, None) for key in keys},
        "best_block": best.block if best else None,
        "test_error": test.error if test else None,
        "test_loss": test.loss if test else None,
        "blocks": last.block if last else 0,
        "samples": samples,
        "seconds": round(loop.clock(), 3),
        "samples_per_second": round(samples / training, 1) if samples else None,
        "stopped": stopped,
    }


def _standing(
    folder: RunFolder, settings: Settings, inputs: Inputs, reason: str
) -> dict[str, Any] | None:
    """The stored result of a finished run, unless it is now to be tested otherwise."""
    if not (folder.result.exists() and folder.config.exists()):
        return None
    result = read_result(folder.path)
    then = Settings(**read_config(folder.config))
    keys = ("test", "test_labels", "test_targets", "test_crops", "folds")
    untested = inputs.test and result.get("test_error") is None
    changed = any(getattr(then, key) != getattr(settings, key) for key in keys)
    if result.get("stopped") != reason or untested or changed:
        return None
    return {k: v for k, v in result.items() if k not in ("format", "version", "cpu", "fingerprint")}
