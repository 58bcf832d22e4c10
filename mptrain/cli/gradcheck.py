"""Compare the gradients that the kernels give with finite differences, on one minibatch."""

import math
from contextlib import closing

import numpy as np

from mptrain.api.inputs import load_inputs
from mptrain.api.settings import check_machine, resolve
from mptrain.api.tasks import task_asked_for, task_of_data
from mptrain.cli.common import print_result
from mptrain.cli.flags import settings_of
from mptrain.cli.train import make_parser
from mptrain.data.arrays.access import spread
from mptrain.engines.engine import Samples, State, TrainConfig
from mptrain.engines.factory import make_engine
from mptrain.errors import InputError
from mptrain.runtime.pool import WorkerPool
from mptrain.training.build import build_graph
from mptrain.training.gradcheck import Tensors, check_gradients
from mptrain.training.initialize import starting_tensors

BATCH_SIZE = 4


def main(arguments: list[str]) -> int:
    parser = make_parser()
    parser.prog = "mptrain gradcheck"
    parser.description = f"{__doc__} It takes train's flags."
    parser.usage = "mptrain gradcheck [CONFIG.toml] --data PATH [flags]"
    parser.add_argument("--atol", type=float, default=2e-4, help="absolute tolerance (2e-4)")
    parser.add_argument("--rtol", type=float, default=0.02, help="relative tolerance (0.02)")
    parser.add_argument("--probes", type=int, default=6, help="elements tried in a tensor (6)")
    flags = parser.read(arguments)
    if not (0 <= flags.atol < math.inf and 0 <= flags.rtol < math.inf and flags.probes >= 1):
        raise InputError("--atol and --rtol must be at least 0, and --probes at least 1")
    flags.stream = True  # Only a few samples are read.
    settings = settings_of(flags)
    check_machine(settings)
    task_asked_for(settings).check_use("gradcheck")
    data = load_inputs(settings).train
    # A config's batch is for training; a large one would only blur the differences.
    batch_size = settings.optimizer.batch_size if flags.batch_size else None
    places = spread(len(data), batch_size or BATCH_SIZE)
    settings = resolve(settings, data)
    head = task_of_data(data.preprocessing).head(data.preprocessing)
    graph = build_graph(settings.network, head)
    if not graph.requires_grad:
        raise InputError("no layer of the network can learn")
    seed = settings.optimizer.seed
    tensors = starting_tensors(graph, head, settings.network, seed, data)
    samples = Samples(data.take(places), np.arange(len(places)))
    train_config = TrainConfig(batch_size=len(places), seed=seed)
    engine = make_engine(settings.machine, graph, train_config, WorkerPool())
    with closing(engine):

        def differentiate(values: Tensors) -> tuple[float, Tensors]:
            engine.set_state(State(values))
            return engine.gradients(samples)  # type: ignore[attr-defined]

        _, gradients = differentiate(tensors)
        checks = []
        width = max(map(len, gradients))
        limits = (flags.probes, flags.atol, flags.rtol)
        for check in check_gradients(lambda v: differentiate(v)[0], tensors, gradients, *limits):
            checks.append(check)
            if not settings.output.print_json:
                print(
                    f"{check.tensor:<{width}}  {'ok  ' if check.passed else 'FAIL'}  worst probe: "
                    f"kernels {check.analytic:+.4e}, differences {check.numeric:+.4e}"
                )
    failures = len([check for check in checks if not check.passed])
    if settings.output.print_json:
        passed = {check.tensor: bool(check.passed) for check in checks}
        print_result({"failures": failures, "passed": passed}, as_json=True)
    else:
        print(f"{failures} failures in {len(checks)} tensors")
    return 1 if failures else 0
