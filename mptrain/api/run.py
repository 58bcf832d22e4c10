"""A whole run, from settings to result. Commands, sweeps and the Python API all come here."""

from contextlib import ExitStack

from mptrain.api.earlier import earlier_record
from mptrain.api.inputs import fetched_choices, load_after
from mptrain.api.settings import check_machine, resolve
from mptrain.api.tasks import task_of_data
from mptrain.engines.factory import make_pool
from mptrain.errors import InputError
from mptrain.runs.folder import RunFolder
from mptrain.runtime.pool import WorkerPool
from mptrain.runtime.ranks import OneRank, Ranks
from mptrain.settings.settings import Settings
from mptrain.training.inputs import Inputs
from mptrain.training.run import Hooks, Result, Run


def run_training(
    settings: Settings,
    pool: WorkerPool | None = None,
    inputs: Inputs | None = None,
    hooks: Hooks | None = None,
    ranks: Ranks | None = None,
) -> Result:
    """Returns what `--print-json` prints. A pool that is given is left running."""
    if settings.machine.mpi and not ranks:
        raise InputError("--mpi is only for the command: mpiexec -n 2 mptrain train --mpi ...")
    check_machine(settings)
    ranks = ranks or OneRank()
    with ExitStack() as stack:
        with ranks.together():
            folder = None if ranks.rank else RunFolder(settings)
            choices = fetched_choices(settings) if folder and not inputs else {}
            # Only the first rank need be able to read the model of --init-from.
            earlier = earlier_record(settings, load_after) if folder and not inputs else None
        choices, earlier = ranks.first((choices, earlier))
        settings = settings.with_defaults(choices)
        with ranks.together():
            pool = pool or stack.enter_context(make_pool(settings.machine))
            inputs = inputs or load_after(settings, earlier)
            settings = resolve(settings, inputs.train).replace(workers=pool.workers)
        task = task_of_data(inputs.train.preprocessing)
        return task.fit(Run(settings, inputs, pool, hooks or Hooks(), ranks, folder))
