"""The model's predictions for the jobs, and its check against rows measured on 16 cores."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from unittest import mock

from mptrain.api.run import run_training
from mptrain.api.settings import gather_settings
from mptrain.engines.cpu import barriers, schedule, sizing
from mptrain.engines.cpu.layers import data
from mptrain.engines.cpu.stages import Shard
from mptrain.inference import encoding
from mptrain.kernels.contract import TILE_VECTORS
from mptrain.net.backbones.families import open_backbone
from mptrain.runtime.target import LANES
from mptrain.settings.groups import MachineSettings
from mptrain.training.loop import Loop
from tools.benchmarks.scaling.jobs import ENCODER, settings_of, texts
from tools.benchmarks.scaling.model import PARTS, PretendedPool
from tools.benchmarks.scaling.timing import Yardstick
from tools.benchmarks.table import Table
from tools.benchmarks.workloads import WORKLOADS, Bench

# Samples per second by the number of workers, as measured on 16 virtual cores of an Emerald Rapids.
XEON = {
    "mlp-1": {1: 53_836, 2: 90_764, 4: 144_744, 8: 147_753, 16: 149_394},
    "mlp-64": {1: 134_530, 2: 225_678, 4: 374_948, 8: 485_751, 16: 450_961},
}
# What 16 separate runs gained there: its virtual cores are the threads of 8 real ones.
XEON_APART = {"mlp-1": 10.4, "mlp-64": 8.5}
XEON_PANEL = 64
# Every program has been built and timed by the end of this block.
WARM_BLOCK = 1


class _Enough(Exception):
    """Ends a run before it is scored."""


def pretended_run(
    bench: Bench, job: str, workers: int, yardstick: Yardstick
) -> tuple[PretendedPool, int]:
    """The pool after a run's blocks, less the first, and the samples of those blocks."""
    pool = PretendedPool(workers, yardstick)
    settings = settings_of(bench, job) | ({} if job == "table" else {"blocks": "inf"})
    samples = []
    run_block = Loop.run_block

    def counted(loop: Loop) -> None:
        reason = run_block(loop)
        pool.count_parent()
        samples.append(loop.progress.last.samples)
        if len(samples) <= WARM_BLOCK + 1:
            pool.start_over()
        # Scores that mean nothing must not end a table's run early.
        if reason == "length" or (job != "table" and len(samples) > WARM_BLOCK + 1):
            raise _Enough

    with pool.watching(), mock.patch.object(Loop, "run_block", counted), suppress(_Enough):
        run_training(gather_settings(settings), pool)
    return pool, samples[-1] - samples[WARM_BLOCK]


def pretended_embedding(
    bench: Bench, workers: int, yardstick: Yardstick
) -> tuple[PretendedPool, int]:
    """The pool after one part of the texts of `embed`, the second, and their number."""
    pool = PretendedPool(workers, yardstick)
    backbone = open_backbone(ENCODER)
    graph = backbone.encoder()
    machine = MachineSettings(workers=workers)
    encoder = encoding.Encoding(graph, backbone.tensors(graph), machine, is_cached=False)
    part = texts(bench, encoding.TEXTS_PER_WORKER * workers)
    with pool.watching(), mock.patch.object(encoding, "ThreadPool", return_value=pool):
        for _ in range(2):
            pool.count_parent()
            pool.start_over()
            next(encoding.each_text_vector(encoder, backbone.input, part, len(part)))
    pool.count_parent()
    return pool, len(part)


def predict(bench: Bench, jobs: list[str], counts: list[int]) -> list[Table]:
    gains = Table(
        "PREDICTED, not measured: the gain over one worker with the default number of workers on "
        "so many cores, less the start. That number is in brackets if it is smaller."
    )
    causes = Table("PREDICTED: the time by cause, in percent. Repeated work counts as work.")
    for job in jobs:
        row = {"job": job}
        yardstick = Yardstick()
        for cores in sorted({1, *counts}):
            if job == "embed":
                pool, samples = pretended_embedding(bench, cores, yardstick)
            else:
                pool, samples = pretended_run(bench, job, cores, yardstick)
            seconds = pool.spent.total()
            alone = row.setdefault("samples/s on 1", samples / seconds)
            if cores > 1:
                row[str(cores)] = f"{samples / seconds / alone:.1f}" + f" ({pool.used})" * (
                    pool.used < cores
                )
            if cores in (16, max(counts)):
                shares = {part: round(100 * pool.spent[part] / seconds) for part in PARTS}
                causes.add({"job": job, "cores": cores, **shares})
        gains.add(row)
    return [gains, causes]


@contextmanager
def _as_on_the_xeon() -> Iterator[None]:
    """Schedules as they were when its rows were measured, and with its panels of 64 units."""
    tiles = Shard.tiles
    joined = XEON_PANEL // (TILE_VECTORS * LANES)

    def wide_tiles(shard: Shard, blocks: int, rows: int, unit: int) -> Iterator[tuple[int, range]]:
        size = joined if blocks % joined == 0 else 1
        for block, own in tiles(shard, blocks // size, rows, unit):
            yield from ((block * size + panel, own) for panel in range(size))

    with (
        mock.patch.object(Shard, "tiles", wide_tiles),
        mock.patch.object(barriers, "MAX_ALTERNATING_VALUES", 0),
        mock.patch.object(data, "MAX_REPEATING", 4),
        mock.patch.object(sizing, "narrow_layouts", return_value={}),
        mock.patch.object(sizing, "training_workers", schedule.useful_workers),
    ):
        yield


def check(bench: Bench) -> list[Table]:
    table = Table(
        "The gain over one worker on the Xeon: as PREDICTED from this machine's timings, scaled to "
        "its speed on one worker, and as measured there."
    )
    for job, speeds in XEON.items():
        batch = WORKLOADS[job].batch_size
        yardstick = Yardstick()
        steps = {}
        parent = {}
        for workers in speeds:
            # One sample at a time, a worker has whole panels, and the layer had only four.
            with _as_on_the_xeon():
                pool, samples = pretended_run(
                    bench, job, min(workers, 4) if batch == 1 else workers, yardstick
                )
            steps[workers] = pool.longest_step
            parent[workers] = pool.spent["parent"] / samples * batch
        alone = batch / speeds[1]
        slowness = (alone - parent[1]) / steps[1].parts().total()
        predicted = {}
        for workers, step in steps.items():
            sharing = max(1, len(step.seconds) / XEON_APART[job])
            seconds = step.parts(slowness * sharing).total() + parent[workers]
            predicted[str(workers)] = alone / seconds
        table.add({"job": job, "gain": "predicted", **predicted})
        measured = {str(workers): speed / speeds[1] for workers, speed in speeds.items()}
        table.add({"job": job, "gain": "measured", **measured})
    return [table]
