"""The engine's contract in PyTorch's own layers, losses and optimisers: what engines must match."""

import functools

import numpy as np
import torch
import torch.nn.functional as F

from mptrain.engines.engine import Inference, Scores, State
from mptrain.net import rng
from mptrain.net.layers.data import Data
from mptrain.net.layers.losses import Loss
from mptrain.net.layers.weighted import Weighted, weight_name
from tests.layers import gathered

# Idle OpenMP threads spin, and would take the cores from the workers under test.
torch.set_num_threads(1)

TWINS = gathered("TWINS")
ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softplus": F.softplus,
    "gelu": F.gelu,
    "silu": F.silu,
    "exp": torch.exp,
    "abs": torch.abs,
    "square": torch.square,
    "sqrt": torch.sqrt,
    "linear": torch.clone,
}


class Muon(torch.optim.Optimizer):
    """A Newton-Schulz step is a polynomial of the singular values, which this applies directly."""

    def __init__(self, values, stack, units):
        super().__init__(values, {})
        self.shape = stack, units, -1

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        (value,) = group["params"]
        average = self.state[value]["momentum_buffer"].lerp_(value.grad, 1 - group["momentum"])
        direction = value.grad.lerp(average, group["momentum"]).reshape(self.shape).double()
        u, s, vh = torch.linalg.svd(direction, full_matrices=False)
        s /= s.norm(dim=1, keepdim=True).clamp(1e-7)
        for _ in range(3):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        move = (u * s[:, None]) @ vh * 0.2 * max(direction.shape[1:]) ** 0.5
        value -= group["lr"] * (move.reshape(value.shape) + group["weight_decay"] * value)


OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
    "rprop": torch.optim.Rprop,
}
# For each kind of weights, the axes that one unit reads along.
UNIT_AXES = {
    "dense": (1,),
    "conv": (1, 2, 3),
    "deconv": (0, 2, 3),
    "local": (3, 4, 5),
    "member_dense": (2,),
}


def apply_weights(layer, x, weight):
    if layer.kind == "dense":
        return F.linear(x.flatten(1), weight)[:, :, None, None]
    if layer.kind == "conv":
        return F.conv2d(x, weight, None, layer.stride, layer.paddings, groups=layer.groups)
    if layer.kind == "deconv":
        height, width = np.multiply(x.shape[2:], layer.stride).tolist()
        top, left = layer.paddings
        whole = F.pad(F.conv_transpose2d(x, weight, None, layer.stride), (0, width, 0, height))
        return whole[:, :, top:, left:][:, :, :height, :width]
    patches = F.unfold(x, layer.size, padding=layer.paddings, stride=layer.stride)
    return torch.einsum(
        "nkhw,hwfk->nfhw", patches.unflatten(2, weight.shape[:2]), weight.flatten(3)
    )


def apply(layer, inputs, own, training):
    """Any layer that draws nothing and is no loss, on N×C×H×W values."""
    if layer.kind in TWINS:
        return TWINS[layer.kind](layer, inputs, own, training)
    x = inputs[0]
    if isinstance(layer, Weighted):
        y = sum(apply_weights(layer, x, own[weight_name(index)]) for index, x in enumerate(inputs))
        return y + own["bias"][:, None, None] if layer.bias else y
    match layer.kind:
        case "maxpool" | "avgpool":
            pool = F.max_pool2d if layer.kind == "maxpool" else F.avg_pool2d
            size = layer.size or tuple(x.shape[2:])
            return pool(x, size, layer.stride or size, layer.pad, ceil_mode=layer.ceil)
        case "reshape":
            return x.reshape(len(x), layer.shape[2], *layer.shape[:2])
        case "resize":
            return F.interpolate(x, (layer.height, layer.width or layer.height), mode=layer.mode)
        case "crop":
            height = layer.height
            width = layer.width or layer.height
            top = (x.shape[2] - height) // 2 if layer.top is None else layer.top
            left = (x.shape[3] - width) // 2 if layer.left is None else layer.left
            return x[:, :, top : top + height, left : left + width]
        case "batchnorm":
            learns = training and layer.lr_scale > 0 and x[:, 0].numel() > 1
            parts = [own[part] for part in ("running_mean", "running_var", "weight", "bias")]
            return F.batch_norm(x, *parts, learns, layer.average_rate, layer.eps)
        case "lrn" if layer.mode == "across":
            return F.local_response_norm(x, layer.size, layer.alpha, layer.beta, layer.k)
        case "lrn":
            squares = F.pad(x * x, (layer.size // 2, (layer.size - 1) // 2) * 2)
            return x / (layer.k + layer.alpha * F.avg_pool2d(squares, layer.size, 1)) ** layer.beta
        case "softmax":
            return F.softmax(x, 1)
        case "slice":
            return x[:, layer.start : layer.stop]
        case "concat":
            return torch.cat(inputs, 1)
        case "add":
            return sum(factor * x for factor, x in zip(layer.factors, inputs, strict=True))
        case "max":
            return functools.reduce(torch.maximum, inputs)
        case "leaky_relu":
            return F.leaky_relu(x, layer.slope)
    return ACTIVATIONS[layer.kind](x)


def score(loss_layer, guess, target, training=False):
    """Each sample's loss, before the coefficient, and its error."""
    if loss_layer.kind in TWINS:
        return TWINS[loss_layer.kind](loss_layer, [guess, target], {}, False)
    if loss_layer.kind == "cross_entropy":
        guess = guess.flatten(1)
        target = target.flatten(1)
        weights = torch.tensor(loss_layer.class_weights) if loss_layer.class_weights else None
        loss = F.cross_entropy(
            guess, target, weights, reduction="none", label_smoothing=loss_layer.smoothing
        )
        best = guess.argsort(dim=1, descending=True, stable=True)[:, : loss_layer.top_k]
        return loss, (best != target.argmax(1, keepdim=True)).all(1).float()
    if loss_layer.kind == "binary_cross_entropy":
        loss = F.binary_cross_entropy_with_logits(guess, target, reduction="none")
        return loss.mean((1, 2, 3)), ((guess > 0) != (target > 0.5)).float().mean((1, 2, 3))
    predicted = guess.exp() if loss_layer.kind == "poisson" else guess
    squares = F.mse_loss(predicted, target, reduction="none")
    if training and getattr(loss_layer, "relative", 0):
        best, guessed = (torch.distributions.Exponential(1 / mean) for mean in (target, guess))
        losses = 2 * loss_layer.relative**2 * (best.log_prob(target) - guessed.log_prob(target))
    elif loss_layer.kind == "absolute_error":
        losses = F.l1_loss(guess, target, reduction="none")
    elif loss_layer.kind == "quantile":
        under = F.relu(target - guess)
        losses = loss_layer.level * under + (1 - loss_layer.level) * F.relu(guess - target)
    elif loss_layer.kind == "poisson":
        least = target - torch.xlogy(target, target.clamp(1e-30))
        losses = F.poisson_nll_loss(guess, target, reduction="none") - least
    else:
        squares = F.pad(squares, (-loss_layer.border,) * 4)
        losses = squares
    if loss_layer.channel_weights:
        losses = losses * torch.tensor(loss_layer.channel_weights)[:, None, None]
    return losses.mean((1, 2, 3)), squares.mean((1, 2, 3))


def joined(scores):
    return Scores(*(torch.cat(part).detach().numpy() for part in zip(*scores, strict=True)))


class Oracle:
    """An Engine that ignores `on_progress`. `config` may be None for inference."""

    def __init__(self, graph, config=None):
        self.graph = graph
        self.config = config
        self.trainable = {name: tensor for name, tensor in graph.tensors.items() if tensor.lr_scale}

    def set_state(self, state):
        self.tensors = {
            name: torch.tensor(value, requires_grad=name in self.trainable)
            for name, value in state.tensors.items()
        }
        self.updates = state.updates
        self.optimizers = {}
        for name, tensor in self.trainable.items() if self.config else ():
            settings = self.config.optimizer
            value = self.tensors[name]
            if settings.method_of(tensor) == "muon":
                optimizer = Muon([value], *tensor.matrix_shape[:2])
            else:
                optimizer = OPTIMIZERS[settings.method_of(tensor)]([value])
            self.optimizers[name] = optimizer
            optimizer.param_groups[0]["weight_decay"] = settings.decay_of(tensor)
            optimizer.state[value] = {"step": torch.tensor(float(state.updates))} | {
                slot: torch.tensor(
                    state.slots.get(f"{name}.{slot}", np.zeros(tensor.shape, np.float32))
                )
                for slot in settings.slots(tensor)
            }

    def get_state(self):
        slots = {
            f"{name}.{slot}": optimizer.state[self.tensors[name]][slot].numpy().copy()
            for name, optimizer in self.optimizers.items()
            for slot in self.config.optimizer.slots(self.trainable[name])
        }
        tensors = {name: value.detach().numpy().copy() for name, value in self.tensors.items()}
        return State(tensors, slots, self.updates)

    def close(self):
        self.tensors = None
        self.optimizers = None

    def enter(self, layer, own, samples, positions, eval_crop):
        values = torch.from_numpy(samples.arrays[layer.array][samples.rows])
        if values.dtype == torch.int32:
            values = F.one_hot(values.long().flatten(), layer.source.channels)
        scale = 255 if values.dtype == torch.uint8 else 1
        x = (values.float() / scale).reshape(-1, *layer.source).permute(0, 3, 1, 2)
        x = F.pad((x - own.get("mean", 0)) / own.get("deviation", 1), (layer.shift,) * 4)
        if positions is None:
            places = [eval_crop.place(layer)] * len(x)
        else:
            key = rng.stream_key(self.config.seed, rng.AUGMENT)
            places = zip(*rng.augmentation(key, positions, layer), strict=True)
        height, width, _ = layer.output_shape([])
        windows = []
        for image, (top, left, mirrored) in zip(x, places, strict=True):
            window = image[:, top + layer.shift :, left + layer.shift :][:, :height, :width]
            windows.append(window.flip(2) if mirrored else window)
        return torch.stack(windows)

    def forward(self, samples, names, position=None, eval_crop=rng.CENTRE):
        """The values of the named layers and all below; training mode if given a position."""
        positions = None
        if position is not None:
            positions = (position + np.arange(len(samples.rows))).astype(np.uint32)
        values = {}
        for name in self.graph.needed_for(names):
            layer = self.graph.layers[name]
            own = {part: self.tensors[full] for part, full in self.graph.tensor_names[name].items()}
            inputs = [values[source] for source in layer.inputs]
            if isinstance(layer, Data):
                values[name] = self.enter(layer, own, samples, positions, eval_crop)
            elif isinstance(layer, Loss) and len(inputs) == 3 and position is not None:
                members = inputs[2].split(1, 3)
                scores = [score(layer, member, inputs[1], training=True) for member in members]
                values[name] = sum(loss for loss, _ in scores) / len(scores), scores[0][1]
            elif isinstance(layer, Loss):
                values[name] = score(layer, *inputs[:2], training=position is not None)
            elif layer.kind != "dropout":
                values[name] = apply(layer, inputs, own, position is not None)
            elif position is None:
                values[name] = inputs[0]
            else:
                key = rng.stream_key(self.config.seed, name)
                kept = rng.kept(key, positions, self.graph.shapes[name], layer.p)
                values[name] = (
                    inputs[0] * torch.from_numpy(kept).permute(0, 3, 1, 2) / (1 - layer.p)
                )
        return values

    def scores(self, values):
        loss_layers = self.graph.loss_layers
        losses = sum(
            loss_layer.coefficient * values[name][0] for name, loss_layer in loss_layers.items()
        )
        return losses, values[next(iter(loss_layers))][1]

    def infer(self, samples, outputs=(), scored=True, eval_crop=rng.CENTRE, on_progress=None):
        with torch.no_grad():
            names = [*outputs, *(self.graph.loss_layers if scored else ())]
            values = self.forward(samples, names, eval_crop=eval_crop)
        scores = self.scores(values) if scored else (torch.empty(0),) * 2
        images = {name: values[name].permute(0, 2, 3, 1).numpy() for name in outputs}
        return Inference(joined([scores]), images)

    def gradients(self, samples, position=0):
        """The mean loss of one minibatch in training mode, and its gradient in all that learns."""
        before = self.get_state()
        loss = self.scores(self.forward(samples, self.graph.loss_layers, position))[0].mean()
        loss.backward()
        gradients = {name: self.tensors[name].grad.numpy() for name in self.trainable}
        self.set_state(before)
        return loss.item(), gradients

    def train(self, samples, plan, on_progress=None):
        scores = []
        done = 0
        size = self.config.batch_size
        for count, rate in zip(plan.counts.tolist(), plan.rates.tolist(), strict=True):
            useful = False
            for start in range(done, done + count, size):
                batch = samples._replace(rows=samples.rows[start : min(start + size, done + count)])
                values = self.forward(batch, self.graph.loss_layers, plan.position + start)
                scores.append(self.scores(values))
                losses = scores[-1][0]
                if self.config.skip_below is not None:
                    losses = losses[~(losses < self.config.skip_below)]
                if len(losses):
                    useful = True
                    (losses.sum() / count).backward()
            done += count
            if useful:
                self.update(rate, plan.momentum)
        return joined(scores)

    def update(self, rate, momentum):
        settings = self.config.optimizer
        if settings.clip:
            torch.nn.utils.clip_grad_norm_([self.tensors[n] for n in self.trainable], settings.clip)
        for name, tensor in self.trainable.items():
            optimizer = self.optimizers[name]
            value = self.tensors[name]
            planned = momentum is not None and tensor.momentum is None
            own = momentum if planned else settings.momentum_of(tensor)
            group = optimizer.param_groups[0]
            group["lr"] = rate * tensor.lr_scale
            if "momentum_buffer" in settings.slots(tensor):
                group["momentum"] = max(
                    own, 1e-30
                )  # At exactly 0, PyTorch leaves the buffer stale.
            if "betas" in group:
                group["betas"] = (own, settings.beta2)
            state = [value.data, *(optimizer.state[value][s] for s in settings.slots(tensor))]
            before = [values.clone() for values in state]
            if settings.method == "rprop":
                sizes = optimizer.state[value]["step_size"]
                sizes[sizes == 0] = group["lr"]
            optimizer.step()
            if tensor.role == "embedding":
                for values, old in zip(state, before, strict=True):
                    values.copy_(torch.where(value.grad == 0, old, values))
            optimizer.zero_grad()
            if tensor.max_norm:
                axes = UNIT_AXES[self.graph.layers[name.partition(".")[0]].kind]
                norms = torch.linalg.vector_norm(value.data, dim=axes, keepdim=True)
                value.data *= (tensor.max_norm / norms).clamp(max=1)
        self.updates += 1
