import torch
import torch.nn.functional as F
from torch import nn

from tests.engines.networks import Case, network, simple

# The names of our tensors in PyTorch's own modules.
ATTENTION = {
    "qkv_weight": "in_proj_weight",
    "qkv_bias": "in_proj_bias",
    "out_weight": "out_proj.weight",
    "out_bias": "out_proj.bias",
}
BLOCK = {part: f"self_attn.{name}" for part, name in ATTENTION.items()} | {
    f"{ours}_{part}": f"{theirs}.{part}"
    for ours, theirs in {
        "fc1": "linear1",
        "fc2": "linear2",
        "norm1": "norm1",
        "norm2": "norm2",
    }.items()
    for part in ("weight", "bias")
}


def tokens_of(x):
    return x.flatten(2).transpose(1, 2)


def image_of(tokens, height):
    return tokens.transpose(1, 2).unflatten(2, (height, -1))


def is_real(ids):
    return (ids.flatten(1) >= 0).cumprod(1).bool()


def texts_of(inputs):
    """Each sample's real tokens, so that no twin has a mask to get wrong."""
    tokens = tokens_of(inputs[0])
    if len(inputs) == 1:
        return list(tokens)
    return [own[real] for own, real in zip(tokens, is_real(inputs[1]), strict=True)]


def each_text(function):
    def twin(layer, inputs, tensors, training):
        height, width = inputs[0].shape[2:]
        results = [function(layer, x, tensors) if len(x) else x for x in texts_of(inputs)]
        padded = [F.pad(each, (0, 0, 0, height * width - len(each))) for each in results]
        # An empty text uses no tensor, and its gradients are zero rather than missing.
        return image_of(torch.stack(padded), height) + 0 * sum(t.sum() for t in tensors.values())

    return twin


def token_embedding(layer, inputs, tensors, training):
    ids = inputs[0].flatten(1)
    rows = torch.where(is_real(ids) & (ids < layer.count), ids.long(), layer.count)
    return image_of(F.embedding(rows, F.pad(tensors["weight"], (0, 0, 0, 1))), 1)


def position_embedding(layer, inputs, tensors, training):
    if not layer.class_tokens:
        add = each_text(lambda layer, x, tensors: x + tensors["weight"][: len(x)])
        return add(layer, inputs, tensors, training)
    first, rest = tensors["weight"].tensor_split([layer.class_tokens])
    return image_of(torch.stack([torch.cat([first, x + rest]) for x in texts_of(inputs)]), 1)


def token_pool(layer, inputs, tensors, training):
    spans = [x[layer.start :][: 1 if layer.mode == "first" else None] for x in texts_of(inputs)]
    return torch.stack([x.mean(0) if len(x) else x.sum(0) for x in spans])[:, :, None, None]


def layernorm(layer, x, tensors):
    return F.layer_norm(x, x.shape[1:], tensors["weight"], tensors["bias"], layer.eps)


def attention(layer, x, tensors):
    module = nn.MultiheadAttention(x.shape[1], layer.heads, device="meta")
    named = {ATTENTION[part]: tensor for part, tensor in tensors.items()}
    return torch.func.functional_call(module, named, (x, x, x))[0]


def transformer(layer, x, tensors):
    sizes = x.shape[1], layer.heads, len(tensors["fc1_bias"])
    module = nn.TransformerEncoderLayer(
        *sizes, 0.0, "gelu", layer.eps, norm_first=layer.norm_first, device="meta"
    )
    own = dict(tensors)
    for matrix, name in (("out", "scale1"), ("fc2", "scale2")) if layer.layer_scale else ():
        scale = own.pop(name)
        own[f"{matrix}_weight"] = own[f"{matrix}_weight"] * scale[:, None]
        own[f"{matrix}_bias"] = own[f"{matrix}_bias"] * scale
    return torch.func.functional_call(module, {BLOCK[part]: own[part] for part in own}, x)


TWINS = {
    "token_embedding": token_embedding,
    "position_embedding": position_embedding,
    "token_pool": token_pool,
    "token_grid": lambda layer, inputs, tensors, training: image_of(
        tokens_of(inputs[0])[:, layer.start :], layer.height
    ),
    "unit_length": lambda layer, inputs, tensors, training: F.normalize(inputs[0]),
    "layernorm": each_text(layernorm),
    "attention": each_text(attention),
    "transformer": each_text(transformer),
}
CASES = {
    "transformer_photos": simple(
        "8x10x3",
        "conv:18:2:2:pad=0:lr_scale=0 transformer:2:7:lr_scale=0 position_embedding:class_tokens=2 "
        "transformer:3:21:layer_scale=true token_grid:5:4:start=2 layernorm conv:4:3 attention:2 "
        "unit_length token_pool:first:start=1",
        rate=0.02,
    ),
    # An id is 40·|x| less 1 or 2: some end their text, and some are past the table.
    "transformer_texts": Case(
        network(
            x="data:shape=1x1x19",
            size="abs",
            one="sigmoid:inputs=x",
            ids="add:inputs=size,one:coefficients=40,-3",
            words="token_embedding:35:12",
            places="position_embedding",
            norm="layernorm:eps=0.01",
            bent="tanh",
            block="transformer:3:norm_first=false",
            mean="token_pool",
            logits="dense:3",
            y="data:array=y:shape=1x1x3",
            cost="cross_entropy:inputs=logits,y",
        ),
        floats=True,
    ),
}
