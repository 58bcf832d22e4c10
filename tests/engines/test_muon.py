"""Muon's matrices of every form. `test_updates` has what it shares with the other optimisers."""

import numpy as np
import pytest
import torch

from mptrain.engines.engine import TrainConfig
from mptrain.net.optimizer import Optimizer
from tests.engines import checks
from tests.engines.networks import chain, simple
from tests.engines.test_updates import ADAPTIVE, MLP
from tests.oracle import Oracle

MUON = Optimizer("muon", 0.9, 0.1)
# Wide and tall matrices of several panels and pieces, and stacks of both.
FORMS = simple(
    "3x3x9",
    "conv:150:3 tanh conv:70:1 tanh conv:6:1:groups=2 tanh conv:40:1:groups=2 tanh dense:3",
    floats=True,
    rate=0.01,
)


def test_it_takes_the_hidden_matrices_and_leaves_the_rest_to_adamw():
    graph = chain(
        "9x9x2",
        "conv:4:3 batchnorm conv:4:3:groups=4 local:2:1 deconv:2:1 dense:5:bias=false dense:4 "
        "dense:3:lr_scale=0",
    )
    methods = {name: MUON.method_of(tensor) for name, tensor in graph.tensors.items()}
    taken = [name for name, method in methods.items() if method != "adamw"]
    assert taken == ["conv0.weight", "deconv4.weight", "dense5.weight"]


@pytest.mark.slow_on_xla
@pytest.mark.parametrize("clip", [0.0, 0.05])
def test_matrices_of_every_form(make, clip):
    optimizer = Optimizer("muon", 0.9, 0.1, clip)
    config, *work = checks.training_inputs(FORMS, None, optimizer, accumulate=2 if clip else 1)
    checks.check_training(make(FORMS.graph, config), FORMS, config, *work, ADAPTIVE)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_workers_change_no_bit(cpu, accumulate):
    config, *work = checks.training_inputs(FORMS, None, MUON, accumulate=accumulate)
    start = checks.start_for(FORMS.graph)
    one, three = (checks.run(cpu(FORMS.graph, config, count), start, *work) for count in (0, 3))
    checks.assert_same_bits(three, one)


def test_an_update_is_pytorchs_to_within_its_bfloat16(cpu):
    config = TrainConfig(MUON, 100)
    samples = checks.samples_for(MLP.graph, 100, floats=True)
    start = checks.start_for(MLP.graph)
    done = checks.run(cpu(MLP.graph, config), start, samples, checks.plan_for(100, 100, 0.01))
    oracle = Oracle(MLP.graph, config)
    oracle.set_state(start)
    before = start.tensors["dense0.weight"]
    weight = torch.tensor(before, requires_grad=True)
    weight.grad = torch.tensor(oracle.gradients(samples)[1]["dense0.weight"])
    torch.optim.Muon([weight], 0.01, 0.1, 0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw").step()
    theirs = weight.detach().numpy()
    difference = np.linalg.norm(done.state.tensors["dense0.weight"] - theirs)
    assert difference < 0.05 * np.linalg.norm(theirs - before)


def test_a_gradient_of_zero_only_decays_the_weights(cpu):
    graph = chain("1x1x20", "dense:30 dense:2:init_scale=0")
    start = checks.start_for(graph)
    work = checks.samples_for(graph, 4), checks.plan_for(4, 4, 0.5)
    done = checks.run(cpu(graph, TrainConfig(MUON, 4)), start, *work)
    expected = start.tensors["dense0.weight"] * 0.95
    checks.assert_close(done.state.tensors["dense0.weight"], expected, "the weights")
