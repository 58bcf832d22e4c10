"""Engines that wrap each rank's own, and share its work with the other ranks of an MPI job."""

import functools
import os
import time
from collections.abc import Sequence

import numpy as np

from mptrain.engines.engine import (
    Engine,
    Inference,
    ProgressCallback,
    Samples,
    Scores,
    State,
    UpdatePlan,
)
from mptrain.net.rng import CENTRE, EvalCrop
from mptrain.runtime.gpus import PREALLOCATE, find_gpus, gpu_environment, gpu_groups
from mptrain.runtime.ranks import Ranks

PROGRESS_SECONDS = 0.1


@functools.cache
def claim_gpus(ranks: Ranks, count: int) -> None:
    """Keep this rank to its own `count` of the machine's GPUs. Call it before JAX uses a device."""
    if ranks.local_size == 1:
        return
    groups = gpu_groups(find_gpus(), count)
    if not groups:
        return
    os.environ.update(gpu_environment(groups[ranks.local_rank % len(groups)]))
    if len(groups) < ranks.local_size:
        # Ranks may share a GPU, and the first would otherwise reserve most of its memory.
        os.environ.setdefault(PREALLOCATE, "false")


class _Wrapper:
    def __init__(self, engine: Engine, ranks: Ranks) -> None:
        self.engine = engine
        self.ranks = ranks

    def train(
        self, samples: Samples, plan: UpdatePlan, on_progress: ProgressCallback | None = None
    ) -> Scores:
        return self.engine.train(samples, plan, on_progress)

    def infer(
        self,
        samples: Samples,
        outputs: Sequence[str] = (),
        scored: bool = True,
        eval_crop: EvalCrop = CENTRE,
        on_progress: ProgressCallback | None = None,
    ) -> Inference:
        return self.engine.infer(samples, outputs, scored, eval_crop, on_progress)

    def get_state(self, slots: bool = True) -> State:
        return self.engine.get_state(slots)

    def set_state(self, state: State) -> None:
        self.engine.set_state(state)

    def profile(self) -> list[tuple[str, float]]:
        return self.engine.profile() if hasattr(self.engine, "profile") else []

    def close(self) -> None:
        self.engine.close()


class SharedInference(_Wrapper):
    """An engine whose ranks each infer one stretch of the samples. All get the whole result."""

    def infer(
        self,
        samples: Samples,
        outputs: Sequence[str] = (),
        scored: bool = True,
        eval_crop: EvalCrop = CENTRE,
        on_progress: ProgressCallback | None = None,
    ) -> Inference:
        stretches = np.array_split(samples.rows, self.ranks.size)
        own = samples._replace(rows=stretches[self.ranks.rank])
        done = (
            self.engine.infer(own, outputs, scored, eval_crop, on_progress)
            if len(own.rows)
            else None
        )
        parts = []
        for rows, part in zip(stretches, self.ranks.gather(done), strict=True):
            if part is not None:
                parts.append(part)
                if len(part.outputs[outputs[0]] if outputs else part.scores.losses) < len(rows):
                    break  # Its progress callback stopped it, and a result has no gaps.
        losses = np.concatenate([part.scores.losses for part in parts])
        errors = np.concatenate([part.scores.errors for part in parts])
        values = {name: np.concatenate([part.outputs[name] for part in parts]) for name in outputs}
        return Inference(Scores(losses, errors), values)


class LocalSGD(_Wrapper):
    """An engine whose ranks each take steps on their share of each update's samples.

    The weights are averaged after `every` updates and at the end of a call; the optimiser's state
    stays each rank's own. So, unlike with other engines, the result depends on how the samples are
    cut into calls.
    """

    def __init__(self, engine: Engine, ranks: Ranks, every: int) -> None:
        super().__init__(engine, ranks)
        self.every = every

    def train(
        self, samples: Samples, plan: UpdatePlan, on_progress: ProgressCallback | None = None
    ) -> Scores:
        bounds = np.append(0, np.cumsum(plan.counts))
        scores = np.zeros((2, len(samples.rows)), np.float32)
        done = 0
        common = self.get_state().tensors
        reported = time.monotonic()
        for first in range(0, len(plan.counts), self.every):
            updates = slice(first, first + self.every)
            start = done
            done = int(bounds[min(updates.stop, len(plan.counts))])
            part = UpdatePlan(
                plan.counts[updates], plan.rates[updates], plan.position + start, plan.momentum
            )
            found, share = self._step(samples._replace(rows=samples.rows[start:done]), part)
            common = self._average(common, share)
            stop = False
            if on_progress and time.monotonic() - reported >= PROGRESS_SECONDS:
                stop = on_progress(Scores(*scores[:, :start]))
                reported = time.monotonic()
            # One message carries the scores and the votes to stop.
            message = np.append(found, np.float32(stop))
            self.ranks.sum(message)
            scores[:, start:done] = message[:-1].reshape(2, -1)
            if message[-1] or not np.isfinite(scores[0, start:done]).all():
                break
        return Scores(*scores[:, :done])

    def _step(self, samples: Samples, plan: UpdatePlan) -> tuple[np.ndarray, float]:
        """Train on this rank's samples. Returns scores, with zeros for others', and its share."""
        count = len(samples.rows)
        # Dealing them out in turn keeps all ranks at work, even with one sample to an update.
        owners = (plan.position + np.arange(count)) % self.ranks.size
        own = np.flatnonzero(owners == self.ranks.rank)
        scores = np.zeros((2, count), np.float32)
        if len(own):
            counts = np.diff(np.searchsorted(own, np.cumsum(plan.counts)), prepend=0)
            # No two ranks may use one position, or they would draw the same dropout and crops.
            position = plan.position + int((owners < self.ranks.rank).sum())
            mine = UpdatePlan(counts[counts > 0], plan.rates[counts > 0], position, plan.momentum)
            found = np.array(self.engine.train(samples._replace(rows=samples.rows[own]), mine))
            scores[:, own] = np.nan  # An engine stops early only once it has diverged.
            scores[:, own[: found.shape[1]]] = found
        return scores, len(own) / count

    def _average(self, common: dict[str, np.ndarray], share: float) -> dict[str, np.ndarray]:
        """Average the ranks' weights, and return them.

        Their changes since `common` are sent, and not the weights, so that 16 bits round away no
        small step.
        """
        state = self.get_state()
        with np.errstate(all="ignore"):
            changes = np.concatenate([(state.tensors[k] - v).ravel() for k, v in common.items()])
            changes *= share
            self.ranks.sum(changes, half_ok=True)
            parts = np.split(changes, np.cumsum([values.size for values in common.values()])[:-1])
            state.tensors = {
                name: values + part.reshape(values.shape)
                for (name, values), part in zip(common.items(), parts, strict=True)
            }
        self.set_state(state)
        return state.tensors
