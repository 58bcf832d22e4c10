"""A convolution's backward pass that skips the zeros which relu and max pooling leave.

Both of its products run along a window, in vectors that each lie within one of its rows, so they
want the weights transposed: for each unit, a vector for each of the window's.
"""

import math

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation, grid
from mptrain.engines.cpu.context import GradInput, LoweringContext
from mptrain.engines.cpu.gemm.backward_weights import BackwardWeights
from mptrain.engines.cpu.gemm.common import ZERO, InputOffsets, OutputOffsets
from mptrain.engines.cpu.gemm.transposes import add_transposes
from mptrain.engines.cpu.parameters import PackedLayout, Parameter
from mptrain.engines.cpu.stages import Mode, Shard, Stage
from mptrain.kernels.contract import SPARSE_VECTORS
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import AVX2, LANES

# Pixels in a minibatch, and samples, that repay transposing the weights.
MIN_PIXELS = 1024
MIN_SAMPLES = 4
# Values that stay in the first-level cache while a pass reads them again and again.
NEAR_VALUES = 6144
# In multiply-adds of a vector: listing one value, and starting one row of a list for one vector.
# Listing takes AVX-512's instruction for it, or AVX2's permutations, or else a lane at a time.
if LANES == 16:
    LISTING_WORK = 0.8
elif AVX2:
    LISTING_WORK = 1.5
else:
    LISTING_WORK = 14
ROW_WORK = 6


class PackedWindow:
    """The vectors of a window, and the place of each in a transposed matrix."""

    def __init__(self, matrix: PackedLayout, height: int, width: int) -> None:
        self.matrix = matrix
        run = width * matrix.channels
        self.rows = grid(np.arange(height) * run, range(0, run, LANES))
        self.aligned = matrix.channels % LANES == 0

    def arrange(self, most: int) -> Buffer:
        """Cut the vectors into even passes of at most `most`. Returns the transposed matrix's
        buffer."""
        count = len(self.rows)
        units = round_up(self.matrix.units, LANES)
        pass_count = ceil_div(count, most)
        self.height = ceil_div(count, pass_count)
        self.pitch = self.height * LANES
        passes, within = np.divmod(np.arange(count), self.height)
        self.at = passes * units * self.pitch + within * LANES
        return Buffer(int(passes[-1] + 1) * units * self.pitch, private=True)

    def transpose(
        self, shard: Shard, plain: BufferOffset, transposed: BufferOffset, units: range, back: bool
    ) -> None:
        """Transpose some units' weights, from `plain` to `transposed` or `back`.

        Going back, a vector's lanes past its row spill, and the next vector covers them.
        """
        firsts = np.arange(units.start, units.stop, LANES)[:, None]
        source = plain, self.matrix.offsets(ZERO, self.rows, firsts), self.matrix.width
        target = transposed, self.at + firsts * self.pitch, self.pitch
        if back:
            source, target = target, source
        arguments: dict[str, object] = {}
        for name, (place, at, pitch) in (("source", source), ("target", target)):
            arguments |= {name: place, f"{name}_at": at.ravel(), f"{name}_pitch": pitch}
        shard.call("product:transpose", count=firsts.size * len(self.rows), **arguments)

    def backward_weights_cost(self, density: float) -> float:
        """The time of the sparse backward-weights pass, as a share of the dense form's."""
        matrix = self.matrix
        # A vector that straddles two cache lines takes twice as long to load.
        loads = max(len(self.rows) * (1 if self.aligned else 2), 4)
        return (density * loads * 1.3 + LISTING_WORK) * matrix.units / (matrix.size / LANES)

    def backward_data_cost(self, density: float) -> float:
        units = self.matrix.units
        vectors = len(self.rows)
        work = (density * units * 1.3 + ROW_WORK) * max(vectors, 4) + LISTING_WORK * units / 2
        return work / (units * vectors) if self.aligned else math.inf


def sparse_is_worthwhile(
    context: LoweringContext, matrix: PackedLayout, dst: PaddedActivation
) -> bool:
    pixels = context.batch * dst.shape.height * dst.shape.width
    return matrix.stack == 1 and context.batch >= MIN_SAMPLES and pixels >= MIN_PIXELS


def _list(rows: int, columns: int) -> dict[str, BufferOffset]:
    room = rows * columns + LANES
    return {
        "values": BufferOffset(Buffer(room, private=True)),
        "steps": BufferOffset(Buffer(room, 1, np.int32, private=True)),
        "starts": BufferOffset(Buffer(rows + 1, 1, np.int32, private=True)),
    }


def _clear(shard: Shard, buffer: Buffer) -> None:
    shard.pointwise("zero", buffer.size, (BufferOffset(buffer), ZERO))


class SparseBackwardWeights(BackwardWeights):
    """A weight gradient in which each unit sums only the windows where its own is not zero."""

    is_direct = False

    def __init__(
        self,
        context: LoweringContext,
        weights: Parameter,
        src: PaddedActivation,
        windows: InputOffsets,
        dst: PaddedActivation,
        window: PackedWindow,
    ) -> None:
        super().__init__(context, weights, src, windows, dst, OutputOffsets(ZERO, dst.pixels()))
        self.window = window
        self.sums = window.arrange(SPARSE_VECTORS)
        self.band = max(4 * LANES, NEAR_VALUES * len(windows.corners) // src.size)
        self.list = _list(self.matrix.units, self.band)
        self.columns = Buffer(LANES * round_up(self.band, LANES), private=True)
        self.plain = Buffer(self.matrix.size + LANES * self.matrix.width, private=True)

    def fuses_update(self, groups: int) -> bool:
        return False

    def _store(self, shard: Shard) -> None:
        spans = self._spans(shard)
        matrix = self.matrix
        for job, units in shard.tiles(len(spans), matrix.units, LANES):
            part, group, samples = spans[job]
            if samples.start == group.start:
                _clear(shard, self.sums)
            self._add(shard, samples, units)
            if samples.stop == group.stop:
                plain = BufferOffset(self.plain)
                self.window.transpose(shard, plain, BufferOffset(self.sums), units, back=True)
                firsts = np.arange(units.start, units.stop, LANES)
                at = matrix.offsets(ZERO, np.arange(matrix.depth)[:, None], firsts).ravel()
                shard.pointwise(
                    "linear", LANES, (shard.write_row(self.parts, part), at), (plain, at)
                )

    def _add(self, shard: Shard, samples: range, units: range) -> None:
        assert self.src
        window = self.window
        numbers = np.array(samples) - shard.first
        pixels = grid(numbers * self.dst.stride, self.output_offsets.pixels)
        corners = grid(numbers * self.src.stride, self.windows.corners)
        bands = ceil_div(len(pixels), self.band)
        pixel_bands = np.array_split(pixels, bands)
        for some, leads in zip(pixel_bands, np.array_split(corners, bands), strict=True):
            shard.call(
                "sparse:list_columns",
                a=shard.read(self.dst, samples) + units.start + some[0],
                a_rows=some - some[0],
                rows=len(some),
                columns=len(units),
                leads=leads - leads[0],
                scratch=BufferOffset(self.columns),
                **self.list,
            )
            shard.call(
                "sparse:gemm",
                **self.list,
                rows=len(units),
                b=shard.read(self.src, samples) + leads[0],
                b_at=self.windows.taps[window.rows],
                c=BufferOffset(self.sums),
                c_rows=np.array(units) * window.pitch,
                c_at=window.at,
                vectors=len(window.rows),
                height=window.height,
            )


def sparse_backward_data(
    context: LoweringContext,
    label: str,
    weights: Parameter,
    dst: PaddedActivation,
    src: PaddedActivation,
    windows: InputOffsets,
    grad_input: GradInput,
    window: PackedWindow,
) -> None:
    """Add a backward-data pass in which each pixel adds its units' weights to its window.

    The windows lie in a scratch with the border of `src`.
    """
    units = weights.matrix.units
    pixels = dst.pixels()
    transposed = window.arrange(min(max(NEAR_VALUES // (units * LANES), 6), SPARSE_VECTORS))
    padded_gradient = Buffer(src.size, private=True)
    listed = _list(len(pixels), units)

    def prepare(shard: Shard) -> None:
        for _, mine in shard.tiles(1, units, LANES):
            window.transpose(shard, shard.read(weights), shard.write(transposed), mine, back=False)

    def emit(shard: Shard) -> None:
        rows, length = src.runs(by_row=True)
        for sample in range(shard.count):
            _clear(shard, padded_gradient)
            shard.call(
                "sparse:list_rows",
                a=shard.read(dst) + sample * dst.stride,
                a_rows=pixels,
                rows=len(pixels),
                columns=units,
                leads=np.arange(units) * window.pitch,
                **listed,
            )
            shard.call(
                "sparse:gemm",
                **listed,
                rows=len(pixels),
                b=shard.read(transposed),
                b_at=window.at,
                c=BufferOffset(padded_gradient),
                c_rows=windows.corners,
                c_at=windows.taps[window.rows],
                vectors=len(window.rows),
                height=window.height,
            )
            out, relu_mask = grad_input
            operands = [(shard.write(out) + sample * out.stride, out.runs(by_row=True).offsets)]
            operands.append((BufferOffset(padded_gradient), rows))
            if relu_mask:
                mask = shard.read(relu_mask) + sample * relu_mask.stride
                operands.append((mask, relu_mask.runs(by_row=True).offsets))
            shard.pointwise("relu_back" if relu_mask else "linear", length, *operands)

    add_transposes(context, weights, transposed, prepare)
    context.stages.append(Stage(label, Mode.DATA_PARALLEL, emit, size=grad_input.activation.size))
