"""Layer norm, self-attention, and the transformer block that is made of them."""

from mptrain.errors import InputError
from mptrain.net.layers.base import SAME_PIXEL, Count, Key, Positive, ReceptiveField, Shape
from mptrain.net.layers.tensors import MatrixShape, TensorSpec
from mptrain.net.layers.tokens import TokenLayer, token_count

# The width of a block's MLP, as a multiple of its channels, unless `units` is given.
MLP_RATIO = 4


class LayerNorm(TokenLayer, frozen=True, kw_only=True, tag="layernorm"):
    """`nn.LayerNorm` across the channels of each pixel."""

    eps: Positive = 1e-5

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        channels = shapes[0].channels
        return {
            "weight": self.weight_tensor("scale", (channels,), 1.0, 0.0),
            "bias": self.bias_tensor(channels, 0.0, 0.0),
        }

    def macs(self, shapes: list[Shape]) -> int:
        return shapes[0].size

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return SAME_PIXEL


class Attention(TokenLayer, frozen=True, kw_only=True, tag="attention"):
    """`nn.MultiheadAttention` of the tokens with themselves.

    `qkv_weight` stacks the matrices of the queries, keys and values. A head is a run of channels.
    """

    positional = ("heads",)

    heads: Count

    def output_shape(self, shapes: list[Shape]) -> Shape:
        if shapes[0].channels % self.heads:
            raise InputError(f"{self.heads} heads must divide its {shapes[0].channels} channels")
        return super().output_shape(shapes)

    def matrices(self, channels: int) -> dict[str, tuple[int, int]]:
        """The units and the inputs of each linear map, by the start of its tensors' names."""
        return {"qkv": (3 * channels, channels), "out": (channels, channels)}

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        tensors = {}
        for name, (units, depth) in self.matrices(shapes[0].channels).items():
            spread = depth**-0.5
            weight = self.weight_tensor("weight", (units, depth), 0.0, spread)
            matrix = MatrixShape(1, units, depth)
            tensors[f"{name}_weight"] = weight._replace(matrix_shape=matrix, fan_in_axes=(1,))
            tensors[f"{name}_bias"] = self.bias_tensor(units, 0.0, spread)
        return tensors

    def macs(self, shapes: list[Shape]) -> int:
        """Its multiply-adds, with those between tokens, for a sample without padding."""
        tokens = token_count(shapes[0])
        channels = shapes[0].channels
        weights = sum(units * depth for units, depth in self.matrices(channels).values())
        return tokens * (weights + 2 * tokens * channels)

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return None


class Transformer(Attention, frozen=True, kw_only=True, tag="transformer"):
    """`nn.TransformerEncoderLayer` with exact GELU and no dropout.

    Attention and then an MLP of `units` are each added to their input. Each has a layer norm:
    before it if `norm_first`, and else after the sum. `layer_scale` multiplies what each adds by
    a learned vector.
    """

    positional = ("heads", "units")  # type: ignore[assignment]

    units: Count | None = None
    norm_first: bool = True
    layer_scale: bool = False
    eps: Positive = 1e-5

    def matrices(self, channels: int) -> dict[str, tuple[int, int]]:
        units = self.units or MLP_RATIO * channels
        return super().matrices(channels) | {"fc1": (units, channels), "fc2": (channels, units)}

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        channels = shapes[0].channels
        tensors = super().tensors(shapes)
        ones = self.weight_tensor("scale", (channels,), 1.0, 0.0)
        for half in (1, 2):
            tensors[f"norm{half}_weight"] = ones
            tensors[f"norm{half}_bias"] = self.bias_tensor(channels, 0.0, 0.0)
            if self.layer_scale:
                tensors[f"scale{half}"] = ones
        return tensors
