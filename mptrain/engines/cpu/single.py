"""A dense layer that trains on one sample at a time, where moving weights is the whole cost.

Rows whose input is zero are never touched. A worker keeps the same blocks of weights in all
passes: panels of a wide layer, or runs of rows of a narrow one. Only partial sums cross.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, Place, Plane
from mptrain.engines.cpu.network import Network
from mptrain.engines.cpu.parameters import Parameter, panels
from mptrain.engines.cpu.products import ONE, ZERO, Operand, Outlet, multiply
from mptrain.engines.cpu.program import STEP
from mptrain.engines.cpu.stages import Mode, Stage, Task
from mptrain.runtime.target import LANES

MOST_RUNS = 16


class Listed(NamedTuple):
    """A run's inputs that are not zero: their places in the run and in a panel, and how many."""

    inputs: Place
    weights: Place
    number: Place


class Block(NamedTuple):
    run: int
    rows: range
    panel: range  # Of one panel.
    units: range
    offset: int


class SingleDense:
    def __init__(self, net: Network, weights: Parameter, x: Plane) -> None:
        self.net, self.weights, self.x, self.matrix = net, weights, x, weights.matrix
        depth, self.panels = self.matrix.depth, self.matrix.panels
        self.runs = [range(depth)]
        if len(self.panels) == 1:
            # Cut as the layer before is cut, so that each worker reads its own results.
            size = len(panels(depth)[0]) * -(-len(panels(depth)) // MOST_RUNS)
            self.runs = [range(at, min(at + size, depth)) for at in range(0, depth, size)]
        self.lists = [
            Listed(
                Place(Buffer(len(run) + LANES, 1, np.int32, True)),
                Place(Buffer(len(run) + LANES, 1, np.int32, True)),
                Place(Buffer(1, 1, np.int64, True)),
            )
            for run in self.runs
        ]

    def _blocks(self, task: Task) -> Iterator[Block]:
        for index in task.share(len(self.runs) * len(self.panels)):
            run, panel = divmod(index, len(self.panels))
            rows = self.runs[run]
            offset = (panel * self.matrix.depth + rows.start) * self.matrix.width
            yield Block(run, rows, range(panel, panel + 1), self.panels[panel], offset)

    def _inputs(self, task: Task, block: Block) -> Place:
        return task.read(self.x, columns=block.rows) + block.rows.start

    def forward(self, label: str, out: Outlet) -> None:
        parts = Buffer(self.matrix.units, len(self.runs)) if len(self.runs) > 1 else None

        def emit(task: Task) -> None:
            listed_runs = set()
            for block in self._blocks(task):
                listed, inputs = self.lists[block.run], self._inputs(task, block)
                if block.run not in listed_runs:
                    listed_runs.add(block.run)
                    self._list(task, inputs, len(block.rows), listed)
                options = {} if block.run else out.options(task, block.units.start, block.panel)
                if parts:
                    task.write(parts, range(block.run, block.run + 1))
                    result, options["relu"] = Place(parts, block.run), False
                else:
                    result = task.write(out.plane, columns=block.units) + block.units.start
                weights = task.read(self.weights, block.rows, block.panel) + block.offset
                a, b = Operand(inputs, ZERO, listed.inputs), Operand(weights, steps=listed.weights)
                options |= {"depth_count": listed.number, "block": len(block.rows)}
                multiply(task, a, b, Operand(result), len(block.units), **options)

        self.net.stages.append(Stage(label, Mode.SPLIT, emit))
        if parts:
            total = functools.partial(_sum_parts, parts, Outlet(out.plane, relu=out.relu))
            self.net.stages.append(Stage(label, Mode.SAMPLES, total))

    def _list(self, task: Task, inputs: Place, size: int, listed: Listed) -> None:
        task.call(
            "single:list_nonzero",
            x=inputs,
            size=size,
            a_all=np.arange(size),
            b_all=np.arange(size) * self.matrix.width,
            a_kept=listed.inputs,
            b_kept=listed.weights,
            count=listed.number,
        )

    def backward(self, label: str, dy: Plane, out: Outlet) -> None:
        """A gate can only be the input itself, so the list of it says which rows matter."""
        parts = Buffer(self.matrix.depth, len(self.panels)) if len(self.panels) > 1 else None

        def emit(task: Task) -> None:
            for block in self._blocks(task):
                listed = self.lists[block.run]
                if parts:
                    task.write(parts, block.panel)
                    result = Place(parts, block.panel.start)
                else:
                    result = task.write(out.plane, columns=block.rows) + block.rows.start
                task.call(
                    "single:dot_rows",
                    matrix=task.read(self.weights, block.rows, block.panel) + block.offset,
                    pitch=self.matrix.width,
                    vector=task.read(dy, columns=block.units) + block.units.start,
                    columns=len(block.units),
                    out=result,
                    size=len(block.rows),
                    chosen=listed.inputs if out.gate else None,
                    count=listed.number,
                )

        self.net.stages.append(Stage(label, Mode.SPLIT, emit))
        if parts:
            total = functools.partial(_sum_parts, parts, Outlet(out.plane))
            self.net.stages.append(Stage(label, Mode.SAMPLES, total))

    def learn(self, dy: Plane, bias: Parameter | None = None) -> bool:
        """Update the weights, or else that bias, if plain SGD lets rows be skipped."""
        parameter, updates = bias or self.weights, self.net.updates
        if not (updates.at_once(parameter) and updates.is_plain(parameter)):
            return False

        def emit(task: Task) -> None:
            for block in reversed(list(self._blocks(task))):
                listed, columns = self.lists[block.run], len(block.units)
                slopes = task.read(dy, columns=block.units) + block.units.start
                rate = {"step": STEP, "lr_scale": parameter.tensor.lr_scale}
                if not bias:
                    task.call(
                        "single:descend_rows",
                        matrix=task.write(parameter, block.rows, block.panel) + block.offset,
                        rows=listed.weights,
                        x=self._inputs(task, block),
                        x_at=listed.inputs,
                        count=listed.number,
                        dy=slopes,
                        columns=columns,
                        **rate,
                    )
                elif block.run == 0:
                    values = task.write(bias, columns=block.panel) + block.units.start
                    multiply(task, Operand(ONE), Operand(slopes), Operand(values), columns, **rate)

        self.net.late.append(Stage(f"{parameter.name} gradient", Mode.SPLIT, emit))
        return True


def _sum_parts(parts: Buffer, out: Outlet, task: Task) -> None:
    steps = np.arange(parts.rows or 1) * parts.stride
    for units in panels(parts.size):
        b = Operand(task.read(parts) + units.start, steps=steps)
        c = Operand(task.write(out.plane) + units.start)
        multiply(task, Operand(ONE, ZERO, np.zeros_like(steps)), b, c, len(units), relu=out.relu)
