"""A convolution's backward pass that skips the zeros which relu and max pooling leave.

Both of its products run along a window, in vectors that each lie within one of its rows, so they
want the weights transposed: for each unit, a vector for each of the window's.
"""

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, Place, Plane, grid, round_up
from mptrain.engines.cpu.network import Inlet, Network
from mptrain.engines.cpu.parameters import Matrix, Parameter
from mptrain.engines.cpu.products import ZERO, Cells, Learning, Windows
from mptrain.engines.cpu.stages import Mode, Stage, Task
from mptrain.kernels.contract import SPARSE_VECTORS
from mptrain.runtime.target import LANES

# Pixels in a minibatch, and samples, that repay transposing the weights.
LEAST_PIXELS, LEAST_SAMPLES = 1024, 4
# Values that stay in the first-level cache while a pass reads them again and again.
NEAR_VALUES = 6144
# In multiply-adds of a vector: listing one value, and starting one row of a list for one vector.
# Only AVX-512 has an instruction for listing.
LISTING_WORK, ROW_WORK = 0.8 if LANES == 16 else 14, 6


class Strands:
    """The vectors of a window, and the place of each in a transposed matrix."""

    def __init__(self, matrix: Matrix, size: int) -> None:
        self.matrix, run = matrix, size * matrix.channels
        self.rows = grid(np.arange(size) * run, range(0, run, LANES))
        self.aligned = matrix.channels % LANES == 0

    def arrange(self, most: int) -> Buffer:
        """Cut them into even passes of at most so many, each with its own part of the matrix."""
        count, units = len(self.rows), round_up(self.matrix.units, LANES)
        self.height = -(-count // -(-count // most))
        self.pitch = self.height * LANES
        passes, within = np.divmod(np.arange(count), self.height)
        self.at = passes * units * self.pitch + within * LANES
        return Buffer(int(passes[-1] + 1) * units * self.pitch, private=True)

    def transpose(self, task: Task, plain: Place, turned: Place, units: range, back: bool) -> None:
        """Going `back`, a vector's lanes past its row spill, and the next vector covers them."""
        firsts = np.arange(units.start, units.stop, LANES)[:, None]
        sides = [
            (plain, self.matrix.offsets(ZERO, self.rows, firsts), self.matrix.width),
            (turned, self.at + firsts * self.pitch, self.pitch),
        ]
        arguments: dict[str, object] = {}
        for name, (place, at, pitch) in zip(
            ("source", "target"), sides[:: -1 if back else 1], strict=True
        ):
            arguments |= {name: place, f"{name}_at": at.ravel(), f"{name}_pitch": pitch}
        task.call("product:transpose", count=firsts.size * len(self.rows), **arguments)

    def pays_to_learn(self, density: float) -> bool:
        """A vector that straddles two cache lines takes twice as long to load."""
        matrix, loads = self.matrix, max(len(self.rows) * (1 if self.aligned else 2), 4)
        return (density * loads * 1.3 + LISTING_WORK) * matrix.units < matrix.size / LANES

    def pays_to_scatter(self, density: float) -> bool:
        units, vectors = self.matrix.units, len(self.rows)
        work = (density * units * 1.3 + ROW_WORK) * max(vectors, 4) + LISTING_WORK * units / 2
        return self.aligned and work < units * vectors


def worth_listing(net: Network, matrix: Matrix, small: Plane) -> bool:
    pixels = net.batch * small.shape.height * small.shape.width
    return matrix.stack == 1 and net.batch >= LEAST_SAMPLES and pixels >= LEAST_PIXELS


def _list(rows: int, columns: int) -> dict[str, Place]:
    room = rows * columns + LANES
    return {
        "values": Place(Buffer(room, private=True)),
        "steps": Place(Buffer(room, 1, np.int32, True)),
        "starts": Place(Buffer(rows + 1, 1, np.int32, True)),
    }


def _clear(task: Task, buffer: Buffer) -> None:
    task.pointwise("zero", buffer.size, (Place(buffer), ZERO))


class SparseLearning(Learning):
    """Each unit sums the windows at which its gradient is not zero."""

    def __init__(
        self,
        net: Network,
        weights: Parameter,
        big: Plane,
        windows: Windows,
        small: Plane,
        strands: Strands,
    ) -> None:
        super().__init__(net, weights, big, windows, small, Cells(ZERO, small.pixels()))
        self.strands, self.sums = strands, strands.arrange(SPARSE_VECTORS)
        self.band = max(4 * LANES, NEAR_VALUES * len(windows.corners) // big.size)
        self.list = _list(self.matrix.units, self.band)
        self.columns = Buffer(LANES * round_up(self.band, LANES), private=True)
        self.plain = Buffer(self.matrix.size + LANES * self.matrix.width, private=True)

    def applies_at_once(self, groups: int) -> bool:
        return False

    def _store(self, task: Task) -> None:
        spans, matrix = self._spans(task), self.matrix
        for job, units in task.tiles(len(spans), matrix.units, LANES):
            part, group, samples = spans[job]
            if samples.start == group.start:
                _clear(task, self.sums)
            self._add(task, samples, units)
            if samples.stop == group.stop:
                plain = Place(self.plain)
                self.strands.transpose(task, plain, Place(self.sums), units, back=True)
                firsts = np.arange(units.start, units.stop, LANES)
                at = matrix.offsets(ZERO, np.arange(matrix.depth)[:, None], firsts).ravel()
                task.write(self.parts, range(part, part + 1))
                task.pointwise("linear", LANES, (Place(self.parts, part), at), (plain, at))

    def _add(self, task: Task, samples: range, units: range) -> None:
        assert self.big
        strands, numbers = self.strands, np.array(samples) - task.first
        pixels = grid(numbers * self.small.stride, self.cells.pixels)
        corners = grid(numbers * self.big.stride, self.windows.corners)
        bands = -(-len(pixels) // self.band)
        for some, leads in zip(*(np.array_split(t, bands) for t in (pixels, corners)), strict=True):
            task.call(
                "sparse:list_columns",
                a=task.read(self.small) + units.start + some[0],
                a_rows=some - some[0],
                rows=len(some),
                columns=len(units),
                leads=leads - leads[0],
                scratch=Place(self.columns),
                **self.list,
            )
            task.call(
                "sparse:multiply",
                **self.list,
                rows=len(units),
                b=task.read(self.big) + leads[0],
                b_at=self.windows.taps[strands.rows],
                c=Place(self.sums),
                c_rows=np.array(units) * strands.pitch,
                c_at=strands.at,
                vectors=len(strands.rows),
                height=strands.height,
            )


def scatter(
    net: Network,
    label: str,
    weights: Parameter,
    small: Plane,
    big: Plane,
    windows: Windows,
    inlet: Inlet,
    strands: Strands,
) -> None:
    """Each pixel adds its units' weights to its window, in a scratch with the border of `big`."""
    units, pixels = weights.matrix.units, small.pixels()
    turned = strands.arrange(min(max(NEAR_VALUES // (units * LANES), 6), SPARSE_VECTORS))
    canvas, listed = Buffer(big.size, private=True), _list(len(pixels), units)

    def prepare(task: Task) -> None:
        strands.transpose(task, task.read(weights), Place(turned), range(units), back=False)

    def emit(task: Task) -> None:
        rows, length = big.runs(True)
        for sample in range(task.count):
            _clear(task, canvas)
            task.call(
                "sparse:list_rows",
                a=task.read(small) + sample * small.stride,
                a_rows=pixels,
                rows=len(pixels),
                columns=units,
                leads=np.arange(units) * strands.pitch,
                **listed,
            )
            task.call(
                "sparse:multiply",
                **listed,
                rows=len(pixels),
                b=Place(turned),
                b_at=strands.at,
                c=Place(canvas),
                c_rows=windows.corners,
                c_at=windows.taps[strands.rows],
                vectors=len(strands.rows),
                height=strands.height,
            )
            out, gate = inlet
            operands = [(task.write(out) + sample * out.stride, out.runs(True).offsets)]
            operands.append((Place(canvas), rows))
            if gate:
                operands.append((task.read(gate) + sample * gate.stride, gate.runs(True).offsets))
            task.pointwise("relu_back" if gate else "linear", length, *operands)

    net.early.append(Stage(f"{weights.name} transpose", Mode.EVERY, prepare))
    net.stages.append(Stage(label, Mode.SAMPLES, emit, size=inlet.plane.size))
