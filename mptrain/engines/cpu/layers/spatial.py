"""Layers that move and merge neighbouring values, with nothing to learn."""

import functools
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from mptrain.engines.cpu.buffers import PaddedActivation, grid
from mptrain.engines.cpu.gemm.common import cut
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.layers.pointwise import by_pixel, move_channels
from mptrain.engines.cpu.stages import Mode, Shard
from mptrain.net.layers import normalize, spatial
from mptrain.net.layers.base import Layer

Kind = TypeVar("Kind", bound=Layer)
# Along one side of the image: an output's position, an input's that it reads, and the weight.
Link = tuple[int, int, float]


class Neighbours(NamedTuple):
    """The tables of a spatial kernel."""

    y_at: np.ndarray
    starts: np.ndarray
    sources: np.ndarray
    weights: np.ndarray


def neighbours(
    sides: list[list[Link]], x: PaddedActivation, y: PaddedActivation, back: bool, add: bool
) -> Neighbours:
    """The tables for the links of both sides, or if `back` for their reverse.

    The weights of the two sides are multiplied, unless `add`.
    """
    down, across = (np.array(side).reshape(-1, 3).T for side in sides)
    to, source = (1, 0) if back else (0, 1)
    pixels = grid(down[to] * y.shape.width, across[to])
    sources = x.pixel_offsets(down[source].astype(int), across[source].astype(int))
    weights = (np.add if add else np.multiply).outer(down[2], across[2]).ravel()
    order = np.argsort(pixels, kind="stable")
    y_at = y.pixels()
    starts = np.searchsorted(pixels[order], np.arange(len(y_at) + 1))
    return Neighbours(y_at, starts, sources[order], weights[order].astype(np.float32))


class Mixing(Lowering[Kind], Generic[Kind]):
    """A layer whose output pixels are weighted sums of input pixels, by a rule for each side."""

    def links(self, axis: int) -> list[Link]:
        raise NotImplementedError

    def spread(
        self,
        kernel: str,
        x: PaddedActivation,
        y: PaddedActivation,
        back: bool,
        **extras: PaddedActivation | None,
    ) -> None:
        """Add a stage. `extras` are activations that the kernel takes besides."""
        tables = neighbours([self.links(0), self.links(1)], x, y, back, add=kernel != "mix")
        work = len(tables.sources) * y.shape.channels * self.context.batch * 4
        given = (kernel, tables, x, y, extras)
        self.stage(Mode.DATA_PARALLEL, self._emit, *given, work=work, size=y.size, divisible=True)

    def extra_arguments(
        self, shard: Shard, pixels: range, extras: dict[str, Any]
    ) -> dict[str, Any]:
        relu_mask = extras.get("relu_mask")
        if not relu_mask:
            return {"relu_mask": None, "mask_stride": 0, "mask_at": None}
        relu_masks = cut(relu_mask.pixels(), pixels)
        return {
            "relu_mask": shard.read(relu_mask),
            "mask_stride": relu_mask.stride,
            "mask_at": relu_masks,
        }

    def _emit(
        self,
        kernel: str,
        tables: Neighbours,
        x: PaddedActivation,
        y: PaddedActivation,
        extras: dict,
        shard: Shard,
    ) -> None:
        pixels = shard.share(len(tables.y_at))
        shard.call(
            f"spatial:{kernel}",
            x=shard.read(x),
            x_stride=x.stride,
            y=shard.write(y),
            y_stride=y.stride,
            y_at=tables.y_at[pixels.start :],
            starts=tables.starts[pixels.start :],
            sources=tables.sources,
            weights=tables.weights,
            samples=shard.count,
            pixels=len(pixels),
            channels=y.shape.channels,
            **self.extra_arguments(shard, pixels, extras),
        )

    def forward(self) -> None:
        self.spread("mix", self.x, self.y, back=False)

    def backward(self) -> None:
        if grad_input := self.grad_input(applies_mask=True):
            self.spread(
                "mix", self.dy, grad_input.activation, back=True, relu_mask=grad_input.relu_mask
            )


class AvgPool(Mixing[spatial.AvgPool]):
    def links(self, axis: int) -> list[Link]:
        side = self.x.shape[axis]
        windows = enumerate(self.layer.spans(axis, side))
        return [
            (n, at, 1 / len(window)) for n, window in windows for at in window if 0 <= at < side
        ]


class MaxPool(Mixing[spatial.MaxPool]):
    """Max pooling. A link's weight is its number in the window; the winner's is kept for
    backward."""

    masked = False

    def links(self, axis: int) -> list[Link]:
        side = self.x.shape[axis]
        unit = 1 if axis else self.layer.window(1, self.x.shape.width).size
        return [
            (n, at, (at - window.start) * unit)
            for n, window in enumerate(self.layer.spans(axis, side))
            for at in window
            if 0 <= at < side
        ]

    def extra_arguments(
        self, shard: Shard, pixels: range, extras: dict[str, Any]
    ) -> dict[str, Any]:
        if "won" in extras:
            return {"winners": shard.read(extras["won"])}
        winners = extras["winners"]
        skipped = pixels.start * self.y.shape.channels
        return {
            "winners": shard.write(winners) + skipped if winners else None,
            "winners_stride": winners.stride if winners else 0,
            "masked": self.masked,
        }

    def forward(self) -> None:
        self.winners = (
            PaddedActivation(self.y.shape) if self.name in self.context.requires_grad else None
        )
        self.spread("max_pool", self.x, self.y, back=False, winners=self.winners)

    def backward(self) -> None:
        if grad_input := self.grad_input(applies_mask=True):
            self.masked = grad_input.relu_mask is not None
            self.spread(
                "max_pool_back", self.dy, grad_input.activation, back=True, won=self.winners
            )


class Resize(Mixing[spatial.Resize]):
    def links(self, axis: int) -> list[Link]:
        side = self.x.shape[axis]
        size = self.y.shape[axis]
        scale = np.float32(side) / np.float32(size)
        links = []
        for n in range(size):
            if self.layer.mode == "nearest":
                links.append((n, min(int(np.float32(n) * scale), side - 1), 1.0))
            else:
                at, rest = divmod(max((n + 0.5) * side / size - 0.5, 0), 1)
                links += [(n, int(at), 1 - rest), (n, min(int(at) + 1, side - 1), rest)]
        return links


class Crop(Mixing[spatial.Crop]):
    def links(self, axis: int) -> list[Link]:
        start = self.layer.corner(self.x.shape)[axis]
        return [(n, start + n, 1.0) for n in range(self.y.shape[axis])]


class Lrn(Mixing[normalize.Lrn]):
    def links(self, axis: int) -> list[Link]:
        side = self.x.shape[axis]
        size = self.layer.size
        windows = ((n, n - size // 2) for n in range(side))
        return [
            (n, at, 1.0) for n, low in windows for at in range(max(low, 0), min(low + size, side))
        ]

    def _sum_windows(self, formula: str, x: PaddedActivation, back: bool) -> PaddedActivation:
        """The sums of a formula of `x`; `back`, over the windows that each value lies in."""
        shape = x.shape
        size = self.layer.size
        sums = PaddedActivation(shape)
        if self.layer.mode == "within":
            terms = PaddedActivation(shape)
            self.map(formula, terms, x)
            self.spread("mix", terms, sums, back)
            return sums
        terms = PaddedActivation(shape._replace(channels=shape.channels + size - 1))
        start = (size - 1) // 2 if back else size // 2
        self.each_sample(functools.partial(move_channels, formula, terms, start, x, 0), terms.size)
        activations = {"x": terms, "y": sums}
        emit = functools.partial(
            by_pixel, "channels:window_sum", shape.channels, activations, size=size
        )
        self.each_sample(emit, sums.size)
        return sums

    def forward(self) -> None:
        layer = self.layer
        count = layer.size ** (2 if layer.mode == "within" else 1)
        self.numbers = layer.k, layer.alpha / count, layer.beta
        self.sums = self._sum_windows("square", self.x, back=False)
        self.factor = PaddedActivation(self.y.shape)
        self.map("lrn_factor", self.factor, self.sums, numbers=self.numbers)
        self.map("product", self.y, self.x, self.factor)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            direct = PaddedActivation(self.y.shape)
            self.map("lrn_sum_back", direct, self.dy, self.y, self.sums, numbers=self.numbers)
            through_sums = self._sum_windows("linear", direct, back=True)
            self.map("product", direct, self.dy, self.factor)
            self.map("multiply_add", grad_input.activation, through_sums, self.x, direct)


class Reshape(Lowering[spatial.Reshape]):
    def _add(self, x: PaddedActivation, y: PaddedActivation) -> None:
        height, width, channels = y.shape
        planar = x.values().reshape(x.shape).transpose(2, 0, 1).reshape(channels, height, width)
        picks = planar.transpose(1, 2, 0).ravel()
        offsets, length = y.runs(bool(y.border))

        def emit(shard: Shard) -> None:
            shard.call(
                "spatial:pick",
                x=shard.read(x),
                x_stride=x.stride,
                picks=picks,
                y=shard.write(y),
                y_stride=y.stride,
                y_at=offsets,
                samples=shard.count,
                runs=len(offsets),
                length=length,
            )

        self.each_sample(emit, y.size)

    def forward(self) -> None:
        self._add(self.x, self.y)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            self._add(self.dy, grad_input.activation)


IMPLEMENTATIONS = {
    "avgpool": AvgPool,
    "maxpool": MaxPool,
    "resize": Resize,
    "crop": Crop,
    "lrn": Lrn,
    "reshape": Reshape,
}
