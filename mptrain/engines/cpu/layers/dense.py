"""Dense layers. A wide one is split by units, so that weights stay with one worker."""

from mptrain.engines.cpu.buffers import Plane
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.network import Network
from mptrain.engines.cpu.products import ZERO, Cells, Learning, Outlet, Windows, down
from mptrain.engines.cpu.single import SingleDense
from mptrain.engines.cpu.stages import Mode
from mptrain.engines.cpu.upward import Sheet, Upward
from mptrain.net.layers.weighted import Dense, weight_name

# Weights that every worker can afford to read: in training they change at each step.
NARROW_TRAINING, NARROW_INFERRING = 2**14, 2**17
CELLS = Cells(ZERO, ZERO)


def is_wide(net: Network, name: str) -> bool:
    if not isinstance(net.graph.layers[name], Dense):
        return False
    weights = net.graph.shapes[name].size * sum(s.size for s in net.graph.input_shapes(name))
    return weights > (NARROW_TRAINING if net.manner else NARROW_INFERRING)


def _window(x: Plane) -> Windows:
    return Windows(ZERO, ZERO, x.values())


class FullyConnected(Lowering[Dense]):
    kinds = ("dense",)
    single: SingleDense | None = None

    def _cells(self, plane: Plane) -> Cells:
        return Cells(ZERO, plane.pixels())

    def forward(self) -> None:
        net, wide = self.net, is_wide(self.net, self.name)
        plain = len(self.inputs) == 1 and not self.x.border and not self.y.border
        if net.manner and net.batch == 1 and net.fuse and plain:
            self.single = SingleDense(net, self.own["weight"], self.x)
            self.single.forward(self.label, self.outlet(0))
            return
        for index, x in enumerate(self.inputs):
            weights = self.own[weight_name(index)]
            self.stage(
                Mode.SPLIT if wide else Mode.SAMPLES,
                *(down, weights, x, _window(x), self.outlet(index), self._cells),
                work=weights.size * net.batch,
                size=self.y.size,
                divisible=True,
            )

    def backward(self) -> None:
        net = self.net
        for index, x in enumerate(self.inputs):
            weights = self.own[weight_name(index)]
            if inlet := self.inlet(index, gates=True, plain=True):
                out = Outlet(inlet.plane, gate=inlet.gate)
                if self.single:
                    self.single.backward(self.label, self.dy, out)
                else:
                    sheet = Sheet(ZERO, ZERO, 0, ZERO, ZERO, ZERO, ZERO)
                    narrow, work = not is_wide(net, self.name), weights.size * net.batch
                    upward = Upward(weights, self.dy, out, [sheet], flat=True)
                    upward.add_stages(net, self.label, narrow, work)
            if weights.tensor.lr_scale and not (self.single and self.single.learn(self.dy)):
                Learning(net, weights, x, _window(x), self.dy, CELLS).add_stage(1)
        bias = self.own.get("bias")
        if bias and bias.tensor.lr_scale and not (self.single and self.single.learn(self.dy, bias)):
            Learning(net, bias, None, None, self.dy, CELLS).add_stage(1)
