"""A whole run, from settings to result. Commands, sweeps and the Python API all come here."""

import logging
from contextlib import ExitStack, closing
from typing import Any

from msgspec.structs import replace

from mptrain.engines.engine import State
from mptrain.errors import InputError
from mptrain.net.model import Model, read_model
from mptrain.runtime import target
from mptrain.runtime.team import Team
from mptrain.train.config import read_config
from mptrain.train.defaults import resolve
from mptrain.train.engines import check_engine, make_team
from mptrain.train.folder import Checkpoint, RunFolder, read_result
from mptrain.train.inputs import Inputs, load_inputs
from mptrain.train.loop import Hooks, Loop
from mptrain.train.network import build_graph, layer_table, starting_tensors
from mptrain.train.progress import Progress, Quality
from mptrain.train.scoring import evaluate, output_feeder, views_for
from mptrain.train.settings import Settings
from mptrain.train.stepper import Stepper
from mptrain.version import VERSION

log = logging.getLogger("mptrain")


def run_training(
    settings: Settings,
    team: Team | None = None,
    inputs: Inputs | None = None,
    hooks: Hooks | None = None,
) -> dict[str, Any]:
    """Returns what `--print-json` prints. A team that is given is left running.

    Nothing in the folder changes until all that could be refused has been checked.
    """
    folder = RunFolder(settings)
    with ExitStack() as stack:
        check_engine(settings)
        team = team or stack.enter_context(make_team(settings))
        inputs = inputs or load_inputs(settings)
        settings = replace(resolve(settings, inputs.train), workers=team.workers)
        graph = build_graph(settings, inputs.train.preparation)
        if not graph.learning:
            raise InputError("no layer of the network can learn")
        model = Model(graph, inputs.train.preparation, {})
        views_for(model, settings.test_crops)
        log.info(layer_table(graph))
        stepper = stack.enter_context(closing(Stepper(settings, graph, inputs.train, team)))
        loop = Loop(settings, model, inputs, team, stepper, folder, hooks or Hooks())
        fresh = None
        if not (settings.resume and folder.last.exists()):
            fresh = Checkpoint(Progress(), State(starting_tensors(graph, settings, inputs.train)))
        stack.enter_context(folder.held())
        # Another run may have saved here between that look and the lock.
        resumed = not fresh or (settings.resume and folder.last.exists())
        point = (
            fresh
            if fresh and not resumed
            else folder.read_checkpoint(model, settings, loop.fingerprints)
        )
        loop.restore(point)
        if (
            resumed
            and (reason := loop.reason_to_stop())
            and (result := _standing(folder, settings, reason))
        ):
            log.info(f"the run in {folder.path} is done already")
            return result
        if resumed:
            log.info(f"resuming after {stepper.timeline.position(point.progress.step):,} samples")
        folder.begin(settings, point.progress.block if resumed else None)
        stopped = loop.run()
        if settings.profile:
            stepper.log_profile()
        test = None
        if inputs.test and stopped != "signal":
            stepper.engine.set_state(State(read_model(folder.best).tensors))
            feeder = output_feeder(model, inputs.test, team)
            test = evaluate(stepper.engine, model, feeder, settings.test_crops)
        result = _result(loop, test, stopped)
        facts = {
            "version": VERSION,
            "cpu": target.CPU_NAME,
            "fingerprint": inputs.train.fingerprint,
        }
        folder.write_result(result | facts)
        return result


def _result(loop: Loop, test: Quality | None, stopped: str) -> dict[str, Any]:
    progress = loop.progress
    best, last = progress.best, progress.last
    qualities = ("train_error", "train_loss", "val_error", "val_loss")
    speed = last.samples / progress.train_seconds if last and last.block else None
    return {
        **{key: getattr(best, key, None) for key in qualities},
        "best_block": best.block if best else None,
        "test_error": test.error if test else None,
        "test_loss": test.loss if test else None,
        "blocks": last.block if last else 0,
        "samples": loop.stepper.timeline.position(progress.step),
        "seconds": round(loop.clock(), 3),
        "samples_per_second": speed and round(speed, 1),
        "stopped": stopped,
    }


def _standing(folder: RunFolder, settings: Settings, reason: str) -> dict[str, Any] | None:
    """The stored result of a finished run, unless it is now to be tested otherwise."""
    if not (folder.result.exists() and folder.config.exists()):
        return None
    result, then = read_result(folder.path), Settings(**read_config(folder.config))
    keys = ("test", "test_labels", "test_crops")
    if result.get("stopped") != reason or any(
        getattr(then, k) != getattr(settings, k) for k in keys
    ):
        return None
    return {k: v for k, v in result.items() if k not in ("format", "version", "cpu", "fingerprint")}
