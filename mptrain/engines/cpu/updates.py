"""The end of a training step: from the layers' gradients to new weights."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, grid
from mptrain.engines.cpu.muon import NORM_PIECE, Gradient, MuonUpdate
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.stages import STEP, Mode, Shard, Stage, pad_to
from mptrain.engines.engine import TrainConfig
from mptrain.net import optimizer as constants
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.target import LANES

# Multiply-adds that take as long as one pass over a value in memory.
PASS_WORK = 16


def _constants(optimizer: constants.Optimizer, method: constants.Method) -> np.ndarray:
    by_method = {
        "sgd": (),
        "adam": (optimizer.beta2, constants.ADAM_EPS, 0),
        "adamw": (optimizer.beta2, constants.ADAM_EPS, 1),
        "adagrad": (constants.ADAGRAD_EPS,),
        "rprop": (
            constants.RPROP_SHRINK,
            constants.RPROP_GROW,
            constants.RPROP_MIN_STEP,
            constants.RPROP_MAX_STEP,
        ),
    }
    return np.array(pad_to(by_method[method], 4, 0), np.float64)


class GradientMode(NamedTuple):
    """What a program does with its gradients."""

    config: TrainConfig
    ranks: bool = False  # Sum them across ranks.
    apply: bool = True  # Otherwise leave them in `Updates.sums`.
    bfloat16: bool = False  # Multiply in that type.


class Updates:
    """The updates of a program's parameters.

    A gradient is summed from parts in a fixed order, or applied by the tile that makes it.
    """

    def __init__(self, grad_mode: GradientMode, fuse: bool) -> None:
        self.grad_mode = grad_mode
        self.optimizer = grad_mode.config.optimizer
        whole = grad_mode.config.accumulate > 1 or self.optimizer.clip or grad_mode.ranks
        # Whether the update's gradient must be in one place before any weight changes.
        self.collects_gradients = bool(whole or not grad_mode.apply or not fuse)
        self.sums = Buffer(0)
        self.starts: dict[Parameter, int] = {}
        self._parts: dict[Parameter, Buffer] = {}

    def fuses_update(self, parameter: Parameter) -> bool:
        """Whether a tile of the gradient may be applied as soon as it is made."""
        return not (self.collects_gradients or self._uses_muon(parameter)) and parameter.users == 1

    def _uses_muon(self, parameter: Parameter) -> bool:
        return self.optimizer.method_of(parameter.tensor) == "muon"

    def is_plain_sgd(self, parameter: Parameter) -> bool:
        """Whether its update is nothing but the rate times the gradient."""
        return not parameter.slots and not self.optimizer.decay_of(parameter.tensor)

    def parts(self, parameter: Parameter, count: int) -> tuple[Buffer, int]:
        """Make room for `count` more parts of a gradient. Returns their buffer and their first
        row."""
        buffer = self._parts.setdefault(parameter, Buffer(parameter.size, 0))
        first = buffer.rows or 0
        buffer.rows = first + count
        return buffer, first

    def step(
        self,
        shard: Shard,
        weights: BufferOffset,
        size: int,
        gradient: BufferOffset,
        parts: int = 1,
        rows: BufferOffset | None = None,
    ) -> None:
        """Update `size` weights. The shard has just declared that it writes them.

        For an embedding, `rows` may list the rows of that size that have a gradient.
        """
        parameter = weights.buffer
        assert isinstance(parameter, Parameter)
        tensor = parameter.tensor
        method = self.optimizer.method_of(tensor)
        slots = [shard.write_like(slot, weights) for slot in parameter.slots.values()]
        first, second = pad_to(slots, 2)
        kernel = "adam" if method == "adamw" else method
        sparse = {"rows": rows} if tensor.role == "embedding" else {}
        shard.call(
            f"optimizers:sparse_{kernel}" if sparse else f"optimizers:{kernel}",
            weights=weights,
            first=first,
            second=second,
            gradient=gradient,
            parts=parts,
            part_stride=gradient.buffer.stride,
            size=size,
            step=STEP,
            lr_scale=tensor.lr_scale,
            momentum=-1.0 if tensor.momentum is None else tensor.momentum,
            decay=self.optimizer.decay_of(tensor),
            constants=_constants(self.optimizer, method),
            **sparse,
        )

    def stages(self, skipping: list[Stage]) -> list[Stage]:
        """The stages that end a step. Call it after all layers are lowered.

        `skipping` ends a step whose update is to be left out.
        """
        if not self.collects_gradients:
            return self._applying()
        stages = []
        for parameter, parts in self._parts.items():
            self.starts[parameter] = self.sums.size
            self.sums.size += parameter.size
            stages.append(_each_weight(parameter, self._collect, parts))
        if not self.grad_mode.apply:
            return stages
        if self.grad_mode.config.accumulate > 1:
            stages += [Stage("update", Mode.EXIT, _leave_if_open), *skipping]
        if self.grad_mode.ranks:
            stages.append(Stage("ranks", Mode.ALL_REDUCE, lambda shard: None, all_reduce=self.sums))
        if self.optimizer.clip:
            stages += self._clipping()
        return stages + self._applying()

    def _applying(self) -> list[Stage]:
        stages = []
        matrices = []
        for parameter, parts in self._parts.items():
            gradient = Gradient(parts)
            if self.collects_gradients:
                gradient = Gradient(self.sums, self.starts[parameter])
            if self._uses_muon(parameter):
                decay = self.optimizer.decay_of(parameter.tensor)
                update = MuonUpdate(parameter, gradient, decay)
                matrices.append(update.stages(parameter.size * PASS_WORK))
            else:
                stages.append(_each_weight(parameter, self._apply, gradient.buffer))
        # Muon's updates take turns, so that their stages of one kind share a barrier.
        for same_kind in zip(*matrices, strict=True):
            stages += same_kind
        return stages

    def _span(self, parameter: Parameter, shard: Shard) -> tuple[int, int, range]:
        """A worker's first weight, how many it has, and where they are in `sums`."""
        vectors = shard.share(parameter.size // LANES)
        start = vectors.start * LANES
        size = len(vectors) * LANES
        summed = self.starts.get(parameter, 0) + start
        return start, size, range(summed, summed + size)

    def _collect(self, parameter: Parameter, shard: Shard) -> None:
        parts = self._parts[parameter]
        start, size, summed = self._span(parameter, shard)
        if not size:
            return
        shard.call(
            "update:collect",
            gradient=shard.read(parts, columns=range(start, start + size)) + start,
            parts=parts.rows,
            part_stride=parts.stride,
            sums=shard.write(self.sums, columns=summed) + summed.start,
            size=size,
            step=STEP,
        )

    def _apply(self, parameter: Parameter, shard: Shard) -> None:
        parts = self._parts[parameter]
        start, size, summed = self._span(parameter, shard)
        if not size:
            return
        weights = shard.write(parameter) + start
        if self.collects_gradients:
            self.step(shard, weights, size, shard.read(self.sums, columns=summed) + summed.start)
        else:
            gradient = shard.read(parts, columns=range(start, start + size)) + start
            self.step(shard, weights, size, gradient, parts.rows or 1)

    def _clipping(self) -> list[Stage]:
        squares = Buffer(ceil_div(self.sums.size, NORM_PIECE))

        def measure(shard: Shard) -> None:
            pieces = shard.share(squares.size)
            start = pieces.start * NORM_PIECE
            stop = min(pieces.stop * NORM_PIECE, self.sums.size)
            shard.call(
                "update:square_sums",
                values=shard.read(self.sums) + start,
                size=stop - start,
                piece=NORM_PIECE,
                out=shard.write(squares) + pieces.start,
            )

        def clip(shard: Shard) -> None:
            limits = {"limit": self.optimizer.clip, "eps": constants.CLIP_EPS}
            shard.call(
                "update:clip", squares=shard.read(squares), count=squares.size, step=STEP, **limits
            )

        work = self.sums.size * PASS_WORK
        return [
            Stage("clip", Mode.TENSOR_PARALLEL, measure, work),
            Stage("clip", Mode.REPLICATED, clip),
        ]


def _each_weight(
    parameter: Parameter, emit: Callable[[Parameter, Shard], None], gradient: Buffer
) -> Stage:
    work = parameter.size * PASS_WORK * (gradient.rows or 1)
    label = f"{parameter.name} update"
    return Stage(label, Mode.TENSOR_PARALLEL, functools.partial(emit, parameter), work)


def _leave_if_open(shard: Shard) -> None:
    shard.call("update:leave_if_open", step=STEP)


def norm_cap(parameter: Parameter) -> Stage:
    """The stage that caps the norm of each unit's weights.

    Those are a column; for a deconvolution, the rows of one channel.
    """
    matrix = parameter.matrix
    by_channel = 0 in parameter.tensor.fan_in_axes
    vectors = matrix.offsets(
        np.arange(matrix.stack)[:, None], np.array(0), np.arange(0, matrix.units, LANES)
    ).ravel()
    units = vectors
    parts = np.arange(matrix.depth) * matrix.width
    if by_channel:
        units = parts[: matrix.channels]
        parts = grid(parts[:: matrix.channels], vectors)

    def emit(shard: Shard) -> None:
        mine = shard.share(len(units))
        shard.call(
            "update:cap_norms",
            weights=shard.write(parameter),
            unit_at=units[mine.start : mine.stop],
            units=len(mine),
            part_at=parts,
            parts=len(parts),
            across=by_channel,
            limit=parameter.tensor.max_norm,
        )

    return Stage(f"{parameter.name} cap", Mode.TENSOR_PARALLEL, emit, parameter.size * PASS_WORK)
