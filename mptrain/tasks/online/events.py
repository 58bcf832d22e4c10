"""The reader of a policy: a bandit, or a model of classes with costs. It answers events."""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from mptrain.data.paths import Source
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import refuse_options
from mptrain.errors import InputError
from mptrain.inference.requests import Columns
from mptrain.online.costs.calls import events_text
from mptrain.online.costs.ending import check_ending
from mptrain.online.costs.estimate import WeightedCosts
from mptrain.online.costs.marks import any_match, marks_of
from mptrain.online.costs.outcomes import OUTPUTS, Outcomes
from mptrain.online.diagnostics import Warnings
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.io.source import Text
from mptrain.online.learner import as_text
from mptrain.online.line_scorer import BATCH_BYTES
from mptrain.online.model.state import Model as SparseModel
from mptrain.online.options import Options
from mptrain.online.pipeline import Pipeline
from mptrain.online.vetting import LOST_FEATURES, refused_events
from mptrain.runtime.pool import WorkerPool
from mptrain.tasks.online.reader import OnlineReader
from mptrain.tasks.online.text import TAG, is_in_memory, opened, wants_tags, where_of

# An estimate that rests on fewer effective samples gets a warning.
FEW_SAMPLES = 100
# So does a policy with this share of choices that the log has not tried.
MAX_UNTRIED_SHARE = 0.01

log = logging.getLogger("mptrain")


class _Batch:
    """The source and the listener of a pipeline's runs, each of which takes one batch."""

    def __init__(self, text: Text, place: Callable[[int], str]) -> None:
        self.place = place
        self.size = text.size
        self.position = 0
        self.parts: list[Outcomes] = []
        self.is_filled = False
        self._text = text
        self._warnings = Warnings(place, expects_labels=False)

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        if self.is_filled:
            return False
        self.is_filled = self._text.fill(buffer, wait)
        return self.is_filled

    def drain(self, buffer: BatchBuffer) -> None:
        for event in buffer.take_events():
            self._warnings.report(event, buffer)
        if buffer.batch.raw:
            self.parts.append(Outcomes.take(buffer))

    def save_line(self) -> None:
        """Ignore the line."""


class EventReader(OnlineReader):
    """Each call has a pipeline of its own, since that counts the lines and the events."""

    noun = "events"

    def warm_up(self) -> None:
        list(self._outcomes(["1 |" if self.sparse.hyperparameters.csoaa_ldf else "|"]))

    def _outcomes(self, source: Source, learns: bool = False) -> Iterator[Outcomes]:
        """Yield the model's answers, or those of a new one that `learns` each event afterwards."""
        options = Options(testonly=not learns, quiet=True)
        recipe = self.sparse.hyperparameters
        model = SparseModel(recipe, shared=False) if learns else self.sparse
        is_multiline = recipe.is_multiline
        where = where_of(source)
        with ExitStack() as files:
            if is_multiline and is_in_memory(source):
                content: io.BytesIO = events_text(source, as_text)[0]
                text = Text(content, by_event=True)
            else:
                text = opened(source, files, by_event=is_multiline)
            size = min(text.size or BATCH_BYTES, BATCH_BYTES // (recipe.choices or 1))
            pipeline = Pipeline(model, options, WorkerPool(), size, OUTPUTS)
            settings = pipeline.workspace.settings
            settings.as_numbers = True
            settings.refused = refused_events(model, options, False, *LOST_FEATURES)
            batch = _Batch(text, lambda line: f"{where}, line {line}")
            while True:
                batch.is_filled = False
                pipeline.run(batch, batch)
                if not batch.is_filled:
                    break
                yield from batch.parts
                batch.parts = []
            if not pipeline.workspace.totals.examples:
                raise InputError(f"{where} has no events")
            if is_multiline and not is_in_memory(source):
                check_ending(pipeline.workspace, text, batch.place, lenient=False)

    def answers(self, source: Source, read_options: ReadOptions) -> Iterator[Columns]:
        """Yield a row for each event with its choice, or for each action if the model ranks."""
        recipe = self.sparse.hyperparameters
        with_tags = wants_tags(read_options)
        start = 1
        for part in self._outcomes(source):
            count = len(part.events)
            each = list(part.each()) if with_tags or recipe.ranks else []
            rows = np.arange(count).repeat(part.events["actions"] if recipe.ranks else 1)
            columns: Columns = [("event", start + rows), ("line", part.events["line"][rows])]
            if with_tags:
                tags = [tag.decode(errors="replace") for _, tag in each]
                columns.insert(0, (TAG, [tags[row] for row in rows.tolist()]))
            if recipe.ranks:
                answers = np.concatenate([own for own, _ in each])
                columns.append(("action", answers["number"] + recipe.first_action))
                columns.append(("probability" if recipe.explores else "score", answers["answer"]))
            else:
                columns.append(("action", part.events["best"] + recipe.first_action))
            start += count
            yield columns

    def scores(self, source: Source, read_options: ReadOptions) -> dict[str, Any]:
        """Return what `eval` prints."""
        refuse_options(read_options, ("labels", "targets"), "the events have their costs")
        is_bandit = self.sparse.hyperparameters.is_bandit
        history = self.sparse.history
        is_learned = bool(history and any_match(marks_of(source), history.logs))
        own, uniform, logged = WeightedCosts(), WeightedCosts(), WeightedCosts()
        gaps = 0
        for part in self._outcomes(source, learns=is_learned):
            events = part.events[part.events["labeled"] > 0]
            gaps += len(part.events) - len(events)
            costs = events["cost" if is_bandit else "loss"].astype(np.float64)
            logged.add(costs, np.ones(len(costs)))
            if is_bandit:
                inverses = 1 / events["probability"].astype(np.float64)
                own.add(costs, inverses * events["logged_answer"])
                uniform.add(costs, inverses / events["actions"])
        where = where_of(source)
        if not logged.events:
            raise InputError(f"{where} has no events with a cost")
        if gaps:
            log.warning(f"left out {gaps:,} events of {where} that have no cost")
        if not is_bandit:
            return _estimate("loss", logged) | {"samples": logged.events}
        _check_support(own, where)
        if is_learned:
            log.warning(
                f"the model has learned from events of {where}, and would look too good on them. "
                "So these are the scores of a new model with its flags, which answers each event "
                "before it learns it. To judge the saved model, give a later log"
            )
        return {
            **_estimate("cost", own),
            "trivial_cost": uniform.self_normalized,
            **_estimate("logged_cost", logged),
            "ips_cost": own.inverse_propensity,
            "samples": own.events,
            "effective_samples": own.effective_samples,
            **({"progressive": True} if is_learned else {}),
        }


def _estimate(name: str, costs: WeightedCosts) -> dict[str, Any]:
    low, high = costs.interval()
    return {name: costs.self_normalized, f"{name}_low": low, f"{name}_high": high}


def _check_support(costs: WeightedCosts, where: str) -> None:
    """Say if the log tells little of what the policy does."""
    if not costs.effective_samples:
        raise InputError(
            f"the model takes the logged action in no event of {where}, so its cost is unknown"
        )
    if costs.interval()[0] is None:
        log.warning(f"every event of {where} has the same cost, so it tells no policies apart")
    elif costs.untried_share > MAX_UNTRIED_SHARE:
        log.warning(
            f"{where} has not tried about {costs.untried_share:.0%} of the model's choices, and "
            "the interval allows for any cost of those. Or else its probabilities are wrong, or "
            "the model has learned from it"
        )
    elif costs.effective_samples < FEW_SAMPLES:
        log.warning(
            f"the estimate rests on the worth of only {costs.effective_samples:.0f} events: "
            "go by its interval"
        )
