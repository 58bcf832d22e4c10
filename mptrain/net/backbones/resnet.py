"""A ResNet's checkpoint as layers and tensors. Its depth and widths are read from its shapes."""

import re
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from mptrain.errors import InputError
from mptrain.net.backbones.base import INPUT, ImageInput, PhotoBackbone
from mptrain.net.backbones.checkpoint import Checkpoint, Config
from mptrain.net.graph import Graph
from mptrain.net.layers.activations import Relu
from mptrain.net.layers.base import Layer, Positive, Real
from mptrain.net.layers.data import Data
from mptrain.net.layers.join import Add
from mptrain.net.layers.normalize import BatchNorm
from mptrain.net.layers.spatial import MaxPool
from mptrain.net.layers.weighted import Conv

# Variants such as ResNet-D and ResNeXt have other layers, some under the very same names.
ARCHITECTURES = re.compile(r"resnet(18|34|50|101|152)|wide_resnet(50|101)_2")
# These variants differ only by layers without weights, so without a config only a name tells.
ANTIALIASED = re.compile(r"resnet_?(blur|aa)", re.IGNORECASE)
# The arguments of timm's ResNet that change only the head, training, or the shapes of tensors.
HARMLESS_ARGUMENTS = re.compile(
    r"num_classes|global_pool|drop_\w*rate|zero_init_last|in_chans|layers|channels|base_width"
)
# The others, with the values at which they change nothing.
PLAIN_ARGUMENTS: dict[str, Any] = {
    "act_layer": "relu",
    "output_stride": 32,
    "stem_type": "",
    "stem_width": 64,
    "cardinality": 1,
    "block_reduce_first": 1,
    "down_kernel_size": 1,
    "avg_down": False,
    "replace_stem_pool": False,
    "aa_layer": None,
    "block_args": None,
}
SIZE = (224, 224)
STAGES = (1, 2, 3, 4)
EPS = 1e-5
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
UNUSED = re.compile(r"fc\.(weight|bias)|.*\.num_batches_tracked")
# Fine-tuning's rates by stage, as multiples of the run's. The earlier stages stay frozen: their
# edges and textures suit any photo. A filter's rate is also multiplied by the deviation of its
# weights, which is ten times larger in some checkpoints than in others.
FILTER_RATES = {3: 1.0, 4: 1.5}
NORM_RATE = 0.3
_THREE = msgspec.Meta(min_length=3, max_length=3)


class _Statistics(msgspec.Struct):
    """The inputs' statistics as timm's configs name them. The defaults are ImageNet's."""

    mean: Annotated[tuple[Real, ...], _THREE] = (0.485, 0.456, 0.406)
    std: Annotated[tuple[Positive, ...], _THREE] = (0.229, 0.224, 0.225)


class _TimmConfig(_Statistics):
    """A `config.json` of timm. An older one has the statistics at its top level."""

    pretrained_cfg: _Statistics | None = None
    model_args: dict[str, Any] | None = None


class _Unit(NamedTuple):
    """A convolution and its batch norm, by their names in the checkpoint."""

    conv: str
    norm: str
    folded: bool


class ResNet(PhotoBackbone):
    """A ResNet, whose feature layers are `stem` and `layer1` to `layer4`."""

    description = "plain ResNets with timm's tensor names"
    signature = "layer1.0.conv1.weight"

    @classmethod
    def matches(cls, config: Config) -> bool:
        return bool(ARCHITECTURES.fullmatch(str(config.get("architecture"))))

    def __init__(self, checkpoint: Checkpoint, finetune: bool) -> None:
        super().__init__(checkpoint, finetune)
        config = self._plain_config()
        statistics = config.pretrained_cfg or config
        self.input = ImageInput(SIZE, statistics.mean, statistics.std)
        self.strides = {"stem": 2} | {f"layer{stage}": 2 ** (stage + 1) for stage in STAGES}
        self.layers = {INPUT: Data(normalize="standard")}
        self._rates = FILTER_RATES if finetune else {}
        self._units: dict[str, _Unit] = {}  # By the name of the convolution's layer.
        self._channels = {INPUT: 3}
        stem = self._add_unit("stem_conv", "conv1", "bn1", INPUT, stride=2, stage=0)
        self._add("stem", Relu(inputs=(stem,)))
        last = self._add("stem_pool", MaxPool(inputs=("stem",), size=3, stride=2, pad=1))
        for stage in STAGES:
            count = 1
            while f"layer{stage}.{count}.conv1.weight" in checkpoint.shapes:
                count += 1
            for block in range(count):
                name = f"layer{stage}" if block == count - 1 else f"layer{stage}_{block}"
                last = self._add_block(name, stage, block, last)
        self._refuse_other_tensors()

    def _foreign(self, cause: str) -> InputError:
        return InputError(f"{self.origin.name} {cause}: only {self.description} are read")

    def _plain_config(self) -> _TimmConfig:
        """The checkpoint's config, unless it shows a variant that the tensors would not."""
        try:
            config = msgspec.convert(self.checkpoint.config, _TimmConfig)
        except msgspec.ValidationError as error:
            raise InputError(f"cannot read the config of {self.origin.name}: {error}") from None
        for key, value in (config.model_args or {}).items():
            is_plain = key in PLAIN_ARGUMENTS and PLAIN_ARGUMENTS[key] == value
            if not (is_plain or HARMLESS_ARGUMENTS.fullmatch(key)):
                raise self._foreign(f"was built with {key[:60]!r} set to {value!r:.60}")
        if not self.matches(self.checkpoint.config) and ANTIALIASED.search(self.origin.name):
            raise self._foreign("has the name of an anti-aliased ResNet")
        return config

    def _add(self, name: str, layer: Layer) -> str:
        self.layers[name] = layer
        self._channels[name] = self._channels[layer.inputs[0]]
        return name

    def _add_block(self, name: str, stage: int, block: int, source: str) -> str:
        key = f"layer{stage}.{block}"
        prefix = key.replace(".", "_")
        bottleneck = f"{key}.conv3.weight" in self.checkpoint.shapes
        depth = 3 if bottleneck else 2
        strided = 2 if bottleneck else 1
        stride = 2 if stage > 1 and block == 0 else 1
        last = source
        for n in range(1, depth + 1):
            if n > 1:
                last = self._add(f"{prefix}_relu{n - 1}", Relu(inputs=(last,)))
            keys = f"{key}.conv{n}", f"{key}.bn{n}"
            own_stride = stride if n == strided else 1
            last = self._add_unit(f"{prefix}_conv{n}", *keys, last, own_stride, stage)
        if stride > 1 or self._channels[source] != self._channels[last]:
            keys = f"{key}.downsample.0", f"{key}.downsample.1"
            source = self._add_unit(f"{prefix}_down", *keys, source, stride, stage)
        total = self._add(f"{prefix}_sum", Add(inputs=(last, source)))
        return self._add(name, Relu(inputs=(total,)))

    def _add_unit(
        self, name: str, conv: str, norm: str, source: str, stride: int, stage: int
    ) -> str:
        """Adds a convolution with its batch norm, and returns the last layer's name.

        A folded unit has another name, so that --init-from cannot take it for a plain one.
        """
        shapes = self.checkpoint.shapes
        shape = shapes.get(f"{conv}.weight", ())
        if len(shape) != 4 or shape[1:] not in [(self._channels[source], k, k) for k in (1, 3, 7)]:
            raise self._foreign(f"has no {conv}.weight of a ResNet's shape")
        filters, _, size, _ = shape
        for part in NORM_PARTS:
            if not filters or shapes.get(f"{norm}.{part}") != (filters,):
                raise self._foreign(f"has no {norm}.{part} of a ResNet's shape")
        folded = stage not in self._rates
        rate = 0.0
        if folded:
            name += "_bn"
        else:
            deviation = float(self.checkpoint.read(f"{conv}.weight").std(dtype=np.float64))
            rate = float(f"{self._rates[stage] * deviation:.2g}")
        self.layers[name] = Conv(
            inputs=(source,), filters=filters, size=size, stride=stride, bias=folded, lr_scale=rate
        )
        self._channels[name] = filters
        self._units[name] = _Unit(conv, norm, folded)
        if folded:
            return name
        return self._add(f"{name}_norm", BatchNorm(inputs=(name,), eps=EPS, lr_scale=NORM_RATE))

    def _refuse_other_tensors(self) -> None:
        known = set()
        for unit in self._units.values():
            known.add(f"{unit.conv}.weight")
            known.update(f"{unit.norm}.{part}" for part in NORM_PARTS)
        for name in sorted(self.checkpoint.shapes.keys() - known):
            if not UNUSED.fullmatch(name):
                raise self._foreign(f"has a tensor {name[:60]!r}, which a ResNet lacks")

    def tensors(self, graph: Graph) -> dict[str, np.ndarray]:
        tensors = {}
        for name, unit in self._units.items():
            if name not in graph.layers:
                continue
            weight = self.checkpoint.read(f"{unit.conv}.weight")
            norm = {part: self.checkpoint.read(f"{unit.norm}.{part}") for part in NORM_PARTS}
            if (norm["running_var"] < 0).any():
                raise self._foreign(f"has a negative variance in {unit.norm}")
            if unit.folded:
                scale = norm["weight"] / np.sqrt(norm["running_var"] + np.float32(EPS))
                weight = weight * scale[:, None, None, None]
                tensors[f"{name}.bias"] = norm["bias"] - norm["running_mean"] * scale
            else:
                tensors |= {f"{name}_norm.{part}": values for part, values in norm.items()}
            tensors[f"{name}.weight"] = weight
        return self.with_input(tensors, next(iter(self._units)), graph)
