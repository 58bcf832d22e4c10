"""The probable wrong labels, the copies and the columns that give the target away."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mptrain.audit import second_opinion
from mptrain.audit.giveaways import giveaways
from mptrain.audit.stored import StoredRun
from mptrain.audit.tables import RunTable
from mptrain.data.dataset import Dataset
from mptrain.data.leaks import list_copies
from mptrain.data.tables.screening import exclusion
from mptrain.errors import InputError
from mptrain.inference.doubts import Value
from mptrain.inference.scored import Scored
from mptrain.inference.session import InferenceSession

WRONG_LABEL = "wrong label"
COPY = "copy"
GIVEAWAY = "giveaway"
ALL_JUDGED = "train with --folds 5 --val-split 0"


class Finding(NamedTuple):
    """A row of the audit's table."""

    finding: str
    file: str | None = None
    row: int | None = None  # From 1, for a sample that is no file.
    id: str | None = None
    column: str | None = None
    label: Value = None
    predicted: Value = None
    score: float | None = None
    copy_set: int | None = None  # Copies of each other share it.
    labels_disagree: str | None = None
    why: str = ""

    @property
    def name(self) -> str:
        return sample_name(self.file, self.row, self.id)


def sample_name(file: str | None, row: int | None, own_id: str | None) -> str:
    return file or (f"row {row} ({own_id})" if own_id else f"row {row}")


class Audit:
    """Each kind of finding, worst first. A kind is None if it could not be looked for."""

    def __init__(self, run: StoredRun, id_column: str | None = None) -> None:
        self.run = run
        table = run.model.preprocessing.table
        if id_column and not table:
            raise InputError("--id names a column, and this run's data is no table")
        self.table = None
        if run.inputs and table and table.target:
            self.table = RunTable(run, id_column)
        applies = "audit" not in run.task.refusals
        self.wrong_labels = self._wrong_labels() if applies else None
        self.copies = self._copies(run.inputs.train) if run.inputs and applies else None
        self.giveaways = _giveaways(self.table) if self.table else None

    @property
    def findings(self) -> list[Finding]:
        copies = [finding for own in self.copies or () for finding in own]
        return [*(self.wrong_labels or ()), *(self.giveaways or ()), *copies]

    def counts(self) -> dict[str, int | None]:
        def count(found: list | None) -> int | None:
            return None if found is None else len(found)

        disagreeing = self.copies and [own for own in self.copies if disagree(own)]
        return {
            "judged": len(self.run.held_out or ()),
            "wrong_labels": count(self.wrong_labels),
            "copy_sets": count(self.copies),
            "disagreeing_copy_sets": count(disagreeing),
            "giveaways": count(self.giveaways),
        }

    def named(self, scored: Scored, places: list[int]) -> list[Finding]:
        """A finding for each of those held-out samples, with its name alone."""
        if scored.names:
            return [Finding(WRONG_LABEL, scored.names[place]) for place in places]
        rows = scored.rows[places].tolist()
        ids: list[str | None] = [None] * len(rows)
        if self.table and self.run.has_its_data:
            ids = self.table.ids(rows, self.run.judges_val)
        return [Finding(WRONG_LABEL, None, n + 1, own) for n, own in zip(rows, ids, strict=True)]

    def _wrong_labels(self) -> list[Finding] | None:
        run = self.run
        scored = run.held_out
        self._note_reach(scored)
        doubts = run.task.doubts(run.model, self._sharpened(scored)) if scored else None
        if scored is None or doubts is None:
            return None
        found: dict[str, Finding] = {}
        for doubt, named in zip(doubts, self.named(scored, [d.place for d in doubts]), strict=True):
            why = f"in --val: {doubt.why}" if run.judges_val else doubt.why
            finding = named._replace(
                label=doubt.label, predicted=doubt.predicted, score=_rounded(doubt.score), why=why
            )
            # A photo's patches share its name.
            found.setdefault(named.name, finding)
        return list(found.values())

    def _note_reach(self, scored: Scored | None) -> None:
        """Says so if not all labels could be judged."""
        run = self.run
        if not run.is_finished or run.task.target_kind == "none":
            return
        if scored is None:
            run.note(f"the run has kept no held-out predictions to judge labels by: {ALL_JUDGED}")
        elif run.judges_val:
            run.note(
                f"only the labels of --val were judged; for those of --data, {ALL_JUDGED} "
                "in place of --val"
            )
        elif run.inputs and run.has_its_data and len(scored) < run.inputs.train.stored:
            run.note(
                f"only the {len(scored):,} held-out samples of {run.inputs.train.stored:,} were "
                f"judged; for all, {ALL_JUDGED}"
            )

    def _sharpened(self, scored: Scored) -> Scored:
        run = self.run
        if not (run.inputs and run.has_its_data) or run.judges_val or scored.predictions is None:
            return scored
        whole = replace(run.inputs.train, subset=None)
        if not second_opinion.can_help(run.model, whole):
            return scored
        # In the run's own precision, the photos' features are in the cache.
        session = InferenceSession(run.model, run.workers, int8=bool(run.settings.machine.int8))
        kernel = second_opinion.similarities(session, whole)
        truths = np.asarray(whole.arrays["y"])
        chances = second_opinion.chances(kernel, truths, whole.units(), len(run.model.classes))
        return replace(scored, predictions=chances[scored.rows])

    def _copies(self, data: Dataset) -> list[list[Finding]]:
        """The sets of copies, those whose labels disagree first."""
        if self.table:
            data = replace(data, splitter=self.table.splitter())
        sets = list_copies(data)
        if not sets:
            return []
        places = np.concatenate(sets)
        rows = data.any_splitter().rows[places].tolist()
        ids = self.table.ids(rows) if self.table else [None] * len(rows)
        files = [data.files[place] if data.files else None for place in places]
        each = zip(files, rows, ids, labels_of(data, places), strict=True)
        found = []
        for own in sets:
            members = [next(each) for _ in own]
            differ = len({label for *_, label in members}) > 1
            found.append((differ, members))
        found.sort(key=lambda pair: not pair[0])
        return [
            [
                Finding(
                    COPY,
                    file,
                    None if file else row + 1,
                    own_id,
                    label=label,
                    copy_set=number,
                    labels_disagree="yes" if differ else "no",
                    why=f"one of {len(members):,} copies{', whose labels disagree' * differ}",
                )
                for file, row, own_id, label in members
            ]
            for number, (differ, members) in enumerate(found, 1)
        ]


def disagree(copies: list[Finding]) -> bool:
    return copies[0].labels_disagree == "yes"


def labels_of(data: Dataset, places: np.ndarray) -> list[Value]:
    """The target of each of those stored samples, or None where that is no class or few numbers."""
    preprocessing = data.preprocessing
    kind = preprocessing.kind_of("y")
    if "y" not in data.arrays or kind not in ("labels", "vector"):
        return [None] * len(places)
    targets = np.asarray(data.arrays["y"])[places]
    if kind == "labels":
        return [str(preprocessing.labels["y"][number]) for number in targets]
    targets = targets.reshape(len(places), -1)
    if names := preprocessing.label_names:
        return [";".join(names[n] for n in np.flatnonzero(own > 0.5)) for own in targets]
    return [float(str(own[0])) if len(own) == 1 else ";".join(map(str, own)) for own in targets]


def _giveaways(table: RunTable) -> list[Finding]:
    found = [
        Finding(GIVEAWAY, column=name, why=f"it was left out, as it {reason}")
        for name, reason in table.left_out.items()
        if reason in (exclusion.COPY, exclusion.ORDER_LEAK, exclusion.GROUP_LEAK)
    ]
    used = [
        Finding(GIVEAWAY, column=name, score=_rounded(explained), why=why)
        for name, explained, why in giveaways(table.values)
    ]
    return used + found


def _rounded(score: float) -> float:
    return float(f"{score:.4g}")
