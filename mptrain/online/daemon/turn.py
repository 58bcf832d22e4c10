"""One run of the pipeline on clients' lines, and who gets which of its replies."""

import io
import logging
from collections.abc import Sequence

from mptrain.online import progress
from mptrain.online.daemon.connection import Connection
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.io.source import Stopped
from mptrain.online.job import Job
from mptrain.online.layout import EventCode, YieldReason

# A turn that has filled its output or used up its time makes way for other clients.
TURN_ENDERS = (YieldReason.OUTPUT_ROOM, YieldReason.TIME_SLICE)

log = logging.getLogger("mptrain")


class Turn:
    """Both the source and the listener of the run.

    It has some lines of one client, or one line of each of several: starting a run costs far more
    than a line does. Those lines are not empty, so that each but a `save` line has a reply.
    """

    size: int | None = None
    position = 0

    def __init__(self, job: Job, clients: Sequence[Connection]) -> None:
        self._job = job
        self._clients = clients
        self._texts = [client.next_lines() for client in clients]
        self._replies = bytearray()
        self._loaded = False
        self.text = b"".join(self._texts)
        self.asks_to_save = False
        self.ahead = 0  # How far into its event a refused line is.
        job.workspace.totals["line"] = 0
        job.pipeline.stop.clear()

    @property
    def lines_done(self) -> int:
        return int(self._job.workspace.totals["line"])

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        if self._loaded:
            return False
        self._loaded = True
        buffer.room(len(self.text))[: len(self.text)] = self.text
        buffer.load_lines(len(self.text), self._job.model.hyperparameters.is_multiline)
        return True

    def place(self, line: int) -> str:
        if len(self._clients) > 1:
            return self._clients[line - 1].place(1)
        return self._clients[0].place(line)

    def drain(self, buffer: BatchBuffer) -> None:
        job = self._job
        self._replies += buffer.take("predictions")
        if buffer.batch["events"]:
            for event in buffer.take_events():
                if event["code"] == EventCode.PROGRESS:
                    log.info(progress.table_row(event, job.model.hyperparameters))
                else:
                    job.warnings.report(event, buffer)
            job.warnings.report_merged(job.workspace.merged_names())
        reason = job.pipeline.pool.results[0]
        self.ahead = int(buffer.batch["lines_ahead"]) if reason == YieldReason.REFUSAL else 0
        if reason in TURN_ENDERS and self.lines_done:
            job.pipeline.stop.set()

    def save_line(self) -> None:
        """End the turn, so that the server saves before the next line."""
        self.asks_to_save = True
        raise Stopped

    def hand_out(self, is_complete: bool, refusal: str | None) -> None:
        """Give the clients their replies. `refusal` is about the line after those that are done."""
        lines = self.lines_done
        if len(self._clients) > 1:
            replies = io.BytesIO(self._replies)
            for client, text in zip(self._clients[:lines], self._texts, strict=False):
                client.consume(len(text), 1, replies.readline())
            if refusal:
                self._clients[lines].refuse_next(refusal)
            return
        (client,) = self._clients
        left = b"" if is_complete else self.text.split(b"\n", lines)[-1]
        size = len(self.text) - len(left)
        client.consume(size, lines, self._replies)
        if refusal:
            client.refuse_next(refusal, self.ahead)
        # What a short turn leaves is parsed again, so the next turn is offered less.
        client.offer(2 * max(client.turn_bytes, size) if is_complete else 2 * size)
