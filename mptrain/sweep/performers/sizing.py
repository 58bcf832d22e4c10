"""How many performers this machine gets, and how wide they are."""

import importlib.util
import logging
from collections.abc import Sequence

from mptrain.errors import InputError, import_extra
from mptrain.net.placement import devices_needed, written_devices
from mptrain.runtime.cpus import usable_cores, usable_memory
from mptrain.runtime.gpus import find_gpus, gpu_groups
from mptrain.settings.schema import seconds_of
from mptrain.sweep.jobs.job import Job
from mptrain.sweep.performers.local import LocalPerformer
from mptrain.sweep.performers.machine import Machine

# What a performer takes before it has a job, on each engine.
IDLE_BYTES = {"cpu": 100 * 2**20, "xla": 500 * 2**20}
MAX_PERFORMERS = 256
MAX_WORKERS = 256

log = logging.getLogger("mptrain")


def check_count(flag: str, count: int | None, max_count: int) -> None:
    if count is not None and not 1 <= count <= max_count:
        raise InputError(f"{flag} must be from 1 to {max_count:,}, not {count}")


def time_limit(time: float | str | None) -> float | None:
    try:
        return None if time is None else seconds_of(time)
    except InputError:
        raise InputError(
            f"--job-timeout takes a time such as 90s, 30m or 2h, not {time!r}"
        ) from None


def widths(
    jobs: int, cores: int, max_count: int, performers: int | None, workers: int | None
) -> list[int]:
    """The workers of each CPU performer, of which there is room for `max_count`."""
    count = max(1, min(performers or cores // (workers or 1), jobs, max_count))
    each, spare = divmod(max(cores, count), count)
    shares = [each + 1 if place < spare else each for place in range(count)]
    return [workers or min(share, MAX_WORKERS) for share in shares]


def _gpus_for(job: Job, present: int) -> int:
    """How many GPUs a job needs. One that names a missing GPU must not make the others fail."""
    placed = devices_needed(written_devices(job.values))
    return max(job.values.get("devices", 1), placed if placed <= present else 1)


def create_performers(
    jobs: Sequence[Job],
    machine: Machine,
    performers: int | None = None,
    workers: int | None = None,
    mix_engines: bool = False,
) -> list[LocalPerformer]:
    """A performer for each GPU if there are jobs for XLA, and for the cores if they have work."""
    on_xla = [job for job in jobs if job.engine == "xla"]
    if on_xla and not importlib.util.find_spec("jax"):
        import_extra("jax", "xla")
    gpus = find_gpus() if on_xla else []
    size = max((_gpus_for(job, len(gpus)) for job in on_xla), default=1)
    groups = gpu_groups(gpus, size)
    created = [
        LocalPerformer(f"gpu{place}", machine, gpus=group)
        for place, group in enumerate(groups[: min(len(on_xla), performers or len(groups))])
    ]
    if on_xla and not gpus:
        log.warning("JAX finds no GPU, so --engine xla runs on the CPU")
    gpu_jobs = len(created) if mix_engines or not created else len(on_xla)
    left = len(jobs) - gpu_jobs
    cpu_performers = performers - len(created) if performers else None
    if left and cpu_performers != 0:
        max_count = usable_memory() // IDLE_BYTES["xla" if on_xla and not created else "cpu"]
        cores = max(1, usable_cores() - len(created))
        each = workers or max((job.values.get("workers", 0) for job in jobs), default=0) or None
        chosen = widths(left, cores, max_count, cpu_performers, each)
        if len(chosen) < len(widths(left, cores, left, cpu_performers, each)):
            log.warning(f"free memory has room for only {len(chosen)} at a time")
        created += [LocalPerformer(f"cpu{n}", machine, width) for n, width in enumerate(chosen)]
    return created
