"""Trains a network in blocks, from its start or from a checkpoint."""

import copy
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from mptrain.data.images.augment import augmented, parse_photo_augment
from mptrain.data.prefetcher import Prefetcher
from mptrain.engines.engine import State
from mptrain.errors import InputError
from mptrain.inference.scoring import eval_crops_for
from mptrain.net.description import layer_table
from mptrain.net.model import Model
from mptrain.runs.folder import Checkpoint, RunFolder
from mptrain.runs.previews import Previews
from mptrain.runs.progress import RANKINGS, Progress
from mptrain.runtime.files import write_whole
from mptrain.runtime.ranks import OneRank
from mptrain.settings.config import encode_config
from mptrain.settings.settings import Settings
from mptrain.training.backbone import backbone_of, network_on, origin_of
from mptrain.training.build import build_graph
from mptrain.training.candidate import Calibration, Candidate
from mptrain.training.cross_validation import plan_folds
from mptrain.training.head import Head
from mptrain.training.initialize import starting_tensors
from mptrain.training.inputs import Inputs
from mptrain.training.loop import Diverged, Loop
from mptrain.training.recorder import Recorder
from mptrain.training.run import Hooks, Interrupted, Result, Run
from mptrain.training.side_by_side import side_by_side
from mptrain.training.stepper import Stepper
from mptrain.training.transfer import on_kept_features
from mptrain.training.validation import report_absent_classes, split_facts

log = logging.getLogger("mptrain")


class Trainer:
    """One run of the block loop, in its folder.

    Nothing in the folder changes until all that could be refused has been checked.
    """

    previews: type[Previews] = Previews

    def __init__(self, run: Run, head: Head) -> None:
        self.run = run
        self.head = head
        # What the loop is given: where a frozen backbone's features are kept, those.
        self.inputs = run.inputs
        self.learner: Model  # The network that it trains, which is then only the head.
        self.folds: list[Inputs] = []

    def fit(self) -> Result:
        """Every MPI rank calls it, and all return the first one's result."""
        run = self.run
        ranks = run.ranks
        folder = run.folder
        with ExitStack() as stack:
            with ranks.together():
                self._prepare()
                loop = self._make_loop(self.learner, stack)
            self._align(loop)
            with ranks.together():
                point = folder and self._take(folder, loop.model, stack)
            point = ranks.first(point)
            assert point
            run.start = point.start
            loop.restore(point)
            del point  # The engine has the weights now.
            reason = loop.reason_to_stop()
            run.hooks.on_start()
            with ranks.together():
                result = run.standing_result(reason) if folder and reason else None
                if folder and result and run.asks_for_other_verdicts():
                    result = self.revised(result, loop, folder)
                    if result:
                        with write_whole(folder.config) as file:
                            file.write(encode_config(run.settings))
                        run.write_result(result)
                if folder and not result:
                    folder.begin(run.settings, loop.progress.block)
            if result := ranks.first(result):
                log.info(f"the run in {run.settings.output.out} is done already")
                return result
            if loop.progress.block:
                done = loop.stepper.sampler.position(loop.progress.step)
                log.info(f"resuming after {done:,} samples")
            stopped = loop.run()
            if run.settings.machine.profile:
                loop.stepper.log_profile()
            with ranks.together():
                result = self._conclude(loop, folder, stopped) if folder else {}
                if folder:
                    run.write_result(result)
            return ranks.first(result)

    def untrained(self) -> Model:
        """The whole model, without tensors. Refuses a network that cannot be trained as asked."""
        settings = self.run.settings
        graph = build_graph(settings.network, self.head)
        model = Model(graph, self.head.preprocessing, {})
        metric = settings.stopping.metric
        if metric in RANKINGS and not model.target_is_labels:
            raise InputError(f"--metric {metric} needs labels as the first loss layer's target")
        if not graph.requires_grad:
            raise InputError("no layer of the network can learn")
        eval_crops_for(model, settings.data.test_crops)
        network = network_on(settings.network, model.preprocessing)
        model.backbone = origin_of(network, model.preprocessing)
        log.info(layer_table(graph, backbone_of(network).layers if network.backbone else ()))
        return model

    def calibration(self, model: Model) -> Calibration | None:
        """What fits some frozen tensors to the validation data after each block, if anything."""
        return None

    def scores(self, loop: Loop, folder: RunFolder, stopped: str) -> Result:
        """What the result gains once the loop has ended. It may raise `Interrupted`."""
        return {}

    def revised(self, result: Result, loop: Loop, folder: RunFolder) -> Result | None:
        """A finished run's result for other verdicts, or None if it must be scored afresh."""
        return None

    def train_apart(self, inputs: Inputs, settings: Settings | None = None) -> Model:
        """The best model of one more run, on those inputs, which writes and logs nothing."""
        outer = self.run
        hooks = Hooks(outer.hooks.interrupted, on_progress=outer.hooks.on_progress)
        run = Run(
            settings or outer.settings, inputs, outer.pool, hooks, OneRank(), None, outer.start
        )
        fit = type(self)(run, self.head)
        with ExitStack() as stack:
            loop = fit._make_loop(self.learner, stack)
            loop.restore(fit._start(self.learner))
            try:
                if loop.run() == "signal":
                    raise Interrupted
            except Diverged as error:
                kept = f"The model of the main run is kept in {outer.settings.output.out}"
                raise Diverged(f"in a run for scoring, {error.cause}", kept) from None
        assert loop.recorder.unsaved_best
        return replace(self.learner, tensors=loop.recorder.unsaved_best)

    def train_folds(self, folds: list[Inputs]) -> Iterator[Model]:
        """Yield what `train_apart` gives for each fold. They train side by side."""

        def train(run: Run, fold: Inputs) -> Model:
            trainer = copy.copy(self)
            trainer.run = run
            return trainer.train_apart(fold._replace(test=None))

        return side_by_side(self.run, folds, train)

    def _conclude(self, loop: Loop, folder: RunFolder, stopped: str) -> Result:
        result = loop_result(loop, stopped)
        if stopped != "signal":
            try:
                result |= self.scores(loop, folder, stopped)
            except Interrupted:
                result["stopped"] = "signal"
        return result | {"seconds": round(loop.clock(), 3)}

    def _prepare(self) -> None:
        """Builds the network, and gets the data ready for it."""
        run = self.run
        network = network_on(run.settings.network, self.head.preprocessing)
        self.learner = self.untrained()
        train, val, _ = run.inputs
        if val and "y" in val.preprocessing.labels:
            report_absent_classes(train, val)
        plan_folds(run.settings.data, run.inputs)  # Refuses too many before any long work.
        augment = parse_photo_augment(network.augment)
        self.inputs = run.inputs._replace(
            train=augmented(train, augment, run.settings.optimizer.seed)
        )
        if network.backbone:
            self.learner, self.inputs = on_kept_features(run, self.learner, self.head, self.inputs)
        self.folds = plan_folds(run.settings.data, self.inputs)
        if val or self.folds:
            log.info(f"scoring on {split_facts(run.inputs)['split_reason']}")

    def _make_loop(self, model: Model, stack: ExitStack) -> Loop:
        run = self.run
        train, val, _ = self.inputs
        stepper = Stepper(run, model.graph, train)
        stack.callback(stepper.close)
        prefetcher = Prefetcher(val, run.pool.shared, 1, len(val)) if val else None
        candidate = Candidate(run, stepper, model, self.calibration(model))
        stack.callback(candidate.close)
        previews = None
        if run.folder and model.makes_images:
            previews = self.previews(model, val or train, run.folder.path)
        return Loop(run, stepper, candidate, prefetcher, Recorder(run, model, previews, train))

    def _align(self, loop: Loop) -> None:
        """Ranks must have the same samples, and cut them into the same loads."""
        ranks = self.run.ranks
        prints = ranks.gather(self.run.fingerprints)
        with ranks.together():
            if other := next((rank for rank, own in enumerate(prints) if own != prints[0]), None):
                raise InputError(f"the data on rank {other} differs from that on rank 0")
        for prefetcher in filter(None, (loop.stepper.prefetcher, loop.val)):
            prefetcher.capacity = min(ranks.gather(prefetcher.capacity))

    def _start(self, model: Model) -> Checkpoint:
        settings = self.run.settings
        seed = settings.optimizer.seed
        tensors = self.run.start or starting_tensors(
            model.graph, self.head, settings.network, seed, self.inputs.train
        )
        start = tensors if settings.network.init_from else None
        return Checkpoint(Progress(), State(tensors), start=start)

    def _take(self, folder: RunFolder, model: Model, stack: ExitStack) -> Checkpoint:
        """The point to start from. The folder is locked until `stack` closes."""
        settings = self.run.settings
        fresh = None if folder.resumes else self._start(model)
        stack.enter_context(folder.held())
        # Another run may have saved here between that look and the lock.
        if fresh and not folder.resumes:
            return fresh
        return folder.read_checkpoint(model, settings, self.run.fingerprints)


def loop_result(loop: Loop, stopped: str) -> Result:
    """The best block's own figures, and the run's length and speed."""
    progress = loop.progress
    keys = ["train_error", "train_loss", "val_error", "val_loss"]
    keys += RANKINGS.values() if loop.metric in RANKINGS else []
    samples = loop.stepper.sampler.position(progress.step)
    unfinished = progress.seconds - progress.block_began if progress.running.count else 0.0
    training = progress.train_seconds + unfinished
    return {
        **{key: getattr(progress.best, key, None) for key in keys},
        "best_block": progress.best.block if progress.best else None,
        "test_error": None,
        "test_loss": None,
        "blocks": progress.last.block if progress.last else 0,
        "samples": samples,
        "seconds": 0.0,
        "samples_per_second": round(samples / training, 1) if samples else None,
        "stopped": stopped,
    }
