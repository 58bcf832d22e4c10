"""A trainer in a process of its own, which trains only during its turns.

The process says when it is ready. Each line that it then reads is the least length of a turn, in
seconds, and it answers with the samples per second that it reached.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import psutil

from mptrain.errors import InputError, RunError
from tools.benchmarks.workloads import Workload

ROOT = Path(__file__).resolve().parents[2]
# Thread pools spin for a while after their last task.
SETTLE_SECONDS = 0.05


def start(*command: object, **environment: str) -> psutil.Popen:
    """A command with pipes to and from it, which finds this checkout's packages."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    # By default JAX takes most of a GPU's memory, and contenders must share it.
    fixed = {"PYTHONPATH": path, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return psutil.Popen(list(map(str, command)), env=os.environ | fixed | environment, **pipes)


class Contender:
    """`kind` is mptrain, whose `run` is its settings, or a peer, which reads only `data`."""

    def __init__(
        self, kind: str, workload: Workload, run: Mapping[str, Any], gpu: bool = False
    ) -> None:
        self.kind = kind
        self.variant = ""
        order = json.dumps([kind, workload, run, gpu])
        self.process = start(sys.executable, "-m", "tools.benchmarks.contender", order)

    def answer(self) -> float:
        if not (line := self.process.stdout.readline()):
            raise RunError(f"{self.kind} ended early")
        speed, self.variant = json.loads(line)
        return speed

    def begin(self, seconds: float) -> None:
        print(seconds, file=self.process.stdin, flush=True)

    def close(self) -> None:
        self.process.communicate()


class Crowd(list[Contender]):
    """Contenders that take their turns at once, and add up their speeds."""

    def answer(self) -> float:
        return sum(member.answer() for member in self)

    def begin(self, seconds: float) -> None:
        for member in self:
            member.begin(seconds)

    def close(self) -> None:
        for member in self:
            member.close()


def turn(contender: Contender | Crowd, seconds: float) -> float:
    time.sleep(SETTLE_SECONDS)
    contender.begin(seconds)
    return contender.answer()


def race(
    contenders: Mapping[str, Contender | Crowd], rounds: int, seconds: float
) -> dict[str, list]:
    """Each one's speeds, in interleaved turns. The first turn warms up and is not counted."""
    with contextlib.ExitStack() as stack:
        for contender in contenders.values():
            stack.callback(contender.close)
        for contender in contenders.values():
            contender.answer()
        speeds = {name: [] for name in contenders}
        for _ in range(rounds + 1):
            for name, contender in contenders.items():
                speeds[name].append(turn(contender, seconds))
    return {name: values[1:] for name, values in speeds.items()}


class Referee:
    """The contender's side of the pipes."""

    def __init__(self, answers: TextIO) -> None:
        self._answers = answers

    def report(self, speed: float, variant: str = "") -> float | None:
        """Waits for the next turn and gives its length, or None if there is none."""
        print(json.dumps([speed, variant]), file=self._answers, flush=True)
        return float(line) if (line := sys.stdin.readline()) else None


def run_mptrain(settings: Mapping[str, Any], referee: Referee) -> None:
    """A real run, paused between blocks. A turn has all that the parent does for its blocks:
    shuffling, checking the weights, previews, the row of metrics, and saving."""
    from mptrain.api.run import run_training
    from mptrain.api.settings import gather_settings
    from mptrain.training.run import Hooks

    def turns() -> Iterator[str | None]:
        block = yield
        seconds = referee.report(0.0)
        while seconds is not None:
            first = block.samples
            began = time.perf_counter()
            while block.samples == first or time.perf_counter() - began < seconds:
                block = yield
            seconds = referee.report((block.samples - first) / (time.perf_counter() - began))
        yield "pruned"

    next(pauses := turns())
    run_training(gather_settings({**settings, "blocks": "inf"}), hooks=Hooks(on_block=pauses.send))


def run_peer(kind: str, workload: Workload, data: str, gpu: bool, referee: Referee) -> None:
    """The first turn compiles, with the machine to itself since compilers time their choices. It
    then tries each of the peer's variants, and the best is kept."""
    from tools.benchmarks.peers import open_peer

    peer = open_peer(kind, workload, data, gpu)
    seconds = referee.report(0.0)
    if seconds is not None:
        for variant in peer.variants:
            peer.speed(variant, 0)
        tries = [(peer.speed(each, seconds / 2), each) for each in peer.variants * 2]
        speed, variant = max(tries)
        while (seconds := referee.report(speed, variant)) is not None:
            speed = peer.speed(variant, seconds)


def main() -> None:
    kind, fields, run, gpu = json.loads(sys.argv[1])
    # Libraries print, and must not do so among the answers.
    referee = Referee(os.fdopen(os.dup(sys.stdout.fileno()), "w"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        if kind == "mptrain":
            run_mptrain(run, referee)
        else:
            run_peer(kind, Workload(*fields), run["data"], gpu, referee)
    except (InputError, RunError) as error:
        sys.exit(f"{kind}: {error}")


if __name__ == "__main__":
    main()
