"""Trains a network in blocks, from its start or from a checkpoint, and scores it."""

import logging
from contextlib import ExitStack

from mptrain.data.images.augment import augmented, parse_photo_augment
from mptrain.data.prefetcher import Prefetcher
from mptrain.engines.engine import State
from mptrain.errors import InputError
from mptrain.inference.scoring import eval_crops_for, evaluate, output_prefetcher
from mptrain.net.description import layer_table
from mptrain.net.model import Model, read_model
from mptrain.runs.folder import Checkpoint, RunFolder
from mptrain.runs.previews import Previews
from mptrain.runs.progress import RANKINGS, Progress
from mptrain.training.backbone import backbone_of
from mptrain.training.build import build_graph
from mptrain.training.candidate import Calibration, Candidate
from mptrain.training.head import Head
from mptrain.training.initialize import starting_tensors
from mptrain.training.loop import Loop
from mptrain.training.recorder import Recorder
from mptrain.training.run import Result, Run
from mptrain.training.stepper import Stepper
from mptrain.training.transfer import on_kept_features

log = logging.getLogger("mptrain")


class BlockFit:
    """One run of the block loop. A task may subclass it to calibrate, draw or score otherwise.

    Nothing in the folder changes until all that could be refused has been checked.
    """

    previews: type[Previews] = Previews

    def __init__(self, run: Run, head: Head) -> None:
        self.run = run
        self.head = head
        # What the loop is given: where a frozen backbone's features are kept, those.
        self.inputs = run.inputs

    def fit(self) -> Result:
        """Every MPI rank calls it, and all return the first one's result."""
        run = self.run
        ranks = run.ranks
        folder = run.folder
        with ExitStack() as stack:
            with ranks.together():
                loop = self._make_loop(self.untrained(), stack)
            self._align(loop)
            with ranks.together():
                point = folder and self._take(folder, loop.model, stack)
            point = ranks.first(point)
            assert point
            loop.restore(point)
            del point  # The engine has the weights now.
            reason = loop.reason_to_stop()
            run.hooks.on_start()
            with ranks.together():
                result = run.standing_result(reason) if folder and reason else None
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
                result = self.conclude(loop, stopped) if folder else {}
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
        backbone = backbone_of(settings.network) if settings.network.backbone else None
        model.backbone = backbone.origin if backbone else None
        log.info(layer_table(graph, backbone.layers if backbone else ()))
        return model

    def calibration(self, model: Model) -> Calibration | None:
        """What fits some frozen tensors to the validation data after each block, if anything."""
        return None

    def conclude(self, loop: Loop, stopped: str) -> Result:
        """The result, with the best model's scores on the test data."""
        assert self.run.folder
        test = None
        if stopped != "signal" and self.inputs.test:
            engine = loop.stepper.engine
            engine.set_state(State(read_model(self.run.folder.best).tensors))
            prefetcher = output_prefetcher(loop.model, self.inputs.test, self.run.pool)
            test = evaluate(engine, loop.model, prefetcher, self.run.settings.data.test_crops)
        progress = loop.progress
        keys = ["train_error", "train_loss", "val_error", "val_loss"]
        keys += RANKINGS.values() if loop.metric in RANKINGS else []
        samples = loop.stepper.sampler.position(progress.step)
        unfinished = progress.seconds - progress.block_began if progress.running.count else 0.0
        training = progress.train_seconds + unfinished
        return {
            **{key: getattr(progress.best, key, None) for key in keys},
            "best_block": progress.best.block if progress.best else None,
            "test_error": test.error if test else None,
            "test_loss": test.loss if test else None,
            "blocks": progress.last.block if progress.last else 0,
            "samples": samples,
            "seconds": round(loop.clock(), 3),
            "samples_per_second": round(samples / training, 1) if samples else None,
            "stopped": stopped,
        }

    def _make_loop(self, model: Model, stack: ExitStack) -> Loop:
        run = self.run
        network = run.settings.network
        augment = parse_photo_augment(network.augment)
        train = augmented(run.inputs.train, augment, run.settings.optimizer.seed)
        self.inputs = run.inputs._replace(train=train)
        if network.backbone:
            model, self.inputs = on_kept_features(run, model, self.head, self.inputs)
        train, val, _ = self.inputs
        stepper = Stepper(run, model.graph, train)
        stack.callback(stepper.close)
        prefetcher = Prefetcher(val, run.pool.shared, 1, len(val)) if val else None
        candidate = Candidate(run, stepper, model, self.calibration(model))
        stack.callback(candidate.close)
        previews = None
        if run.folder and model.makes_images:
            previews = self.previews(model, val or train, run.folder.path)
        return Loop(run, stepper, candidate, prefetcher, Recorder(run, model, previews))

    def _align(self, loop: Loop) -> None:
        """Ranks must have the same samples, and cut them into the same loads."""
        ranks = self.run.ranks
        prints = ranks.gather(self.run.fingerprints)
        with ranks.together():
            if other := next((rank for rank, own in enumerate(prints) if own != prints[0]), None):
                raise InputError(f"the data on rank {other} differs from that on rank 0")
        for prefetcher in filter(None, (loop.stepper.prefetcher, loop.val)):
            prefetcher.capacity = min(ranks.gather(prefetcher.capacity))

    def _take(self, folder: RunFolder, model: Model, stack: ExitStack) -> Checkpoint:
        """The point to start from. The folder is locked until `stack` closes."""
        settings = self.run.settings
        fresh = None
        if not folder.resumes:
            seed = settings.optimizer.seed
            train = self.inputs.train
            fresh = State(starting_tensors(model.graph, self.head, settings.network, seed, train))
        stack.enter_context(folder.held())
        # Another run may have saved here between that look and the lock.
        if fresh and not folder.resumes:
            return Checkpoint(Progress(), fresh)
        return folder.read_checkpoint(model, settings, self.run.fingerprints)
