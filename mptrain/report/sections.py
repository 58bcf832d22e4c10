"""The sections of the page of a run, and of a sweep."""

from collections import Counter
from contextlib import closing
from pathlib import Path

from mptrain.audit import photos
from mptrain.audit.findings import Audit, disagree
from mptrain.audit.stored import StoredRun
from mptrain.report.behaviour import behaviour
from mptrain.report.page import Html, chart, command, gallery, section, table, tag
from mptrain.report.reading import reading
from mptrain.report.repeat import repeating_command
from mptrain.report.scores import Scores, noun, sentence
from mptrain.sweep.results.tables import Tables, cell_text
from mptrain.tasks.base import Section

MAX_LISTED = 12
MAX_RANKED = 20
MAX_OF_A_SET = 6
PURPOSES = {
    "classes": "sorts {} into classes",
    "numbers": "predicts values for {}",
    "label_sets": "gives {} any number of labels",
    "masks": "gives each pixel of {} a class",
    "none": "reconstructs {}, and does worse on unusual ones",
}


def of_run(audit: Audit) -> list[Html]:
    run = audit.run
    with closing(run.session(run.model)) as session:
        if own := run.task.sections(session, run.result if run.is_finished else {}):
            return [part for each in own for part in _of_task(each)]
    scores = Scores(run)
    task = run.task.describe(run.model.preprocessing)
    version = run.result.get("version")
    maker = f"mptrain {version}" if version else "mptrain"
    origin = f"The model {_purpose(run)}. It was trained with {maker}, for the task: {task}."
    # These two qualify the whole page, and any other note only the audit.
    is_doubtful = not (run.is_finished and run.has_its_data)
    notes = [tag("p", sentence(line), style="note") for line in run.notes]
    return [
        tag("p", origin, style="small"),
        *(notes if is_doubtful else ()),
        *scores.quality(),
        *scores.method(),
        *section("What the audit found", [*(() if is_doubtful else notes), *_findings(audit)]),
        *behaviour(audit),
        *reading(audit),
    ]


def _of_task(own: Section) -> list[Html]:
    parts = [tag("p", text) for text in own.paragraphs]
    parts += [table(own.header, own.rows)] if own.rows else []
    return section(own.title, parts + [chart(draw, caption) for draw, caption in own.charts])


def _purpose(run: StoredRun) -> str:
    if run.model.graph.has_loss or run.task.target_kind != "none":
        return PURPOSES[run.task.target_kind].format(noun(run))
    return f"finds {noun(run)} that are unlike the good ones that it has learnt"


def repeat_run(audit: Audit) -> list[Html]:
    return section("To repeat the run", [command(repeating_command(audit.run))])


def _findings(audit: Audit) -> list[Html]:
    parts = [*_giveaways(audit), *_wrong_labels(audit), *_copies(audit)]
    if audit.findings:
        parts.append(tag("p", "The command mptrain audit lists them all.", style="small"))
    return parts or [tag("p", "Nothing could be checked.")]


def _giveaways(audit: Audit) -> list[Html]:
    if not audit.giveaways:
        return [] if audit.giveaways is None else [tag("p", "No column gives the target away.")]
    parts = [tag("h3", f"Columns that give the target away: {len(audit.giveaways):,}")]
    if any(own.score for own in audit.giveaways):
        text = (
            "The model uses such a column. If it is filled in only once the answer is known, "
            "the score above is too good: train again, with the column in --drop."
        )
        parts.append(tag("p", text, style="note"))
    rows = [(own.column, sentence(own.why)) for own in audit.giveaways]
    return [*parts, table(["Column", "Why"], rows, MAX_LISTED)]


def _wrong_labels(audit: Audit) -> list[Html]:
    found = audit.wrong_labels
    if not found:
        return [] if found is None else [tag("p", "No label looks wrong.")]
    text = (
        "A model that had not learnt these disagrees strongly with their labels. They are worth "
        "a look, the first most; some will be hard cases whose labels are right."
    )
    rows = [(own.name, own.label, own.predicted, sentence(own.why)) for own in found]
    shown = gallery(photos.label_tiles(audit)[:MAX_LISTED])
    shown = shown or table(["Which", "Label", "Likely", "Why"], rows, MAX_LISTED)
    judged = f"{len(audit.run.held_out or ()):,} {noun(audit.run)}"
    return [tag("h3", f"Probable wrong labels: {len(found):,} of {judged}"), tag("p", text), shown]


def _copies(audit: Audit) -> list[Html]:
    sets = audit.copies
    if not sets:
        none = f"No {noun(audit.run)} repeat each other more often than chance explains."
        return [] if sets is None else [tag("p", none)]
    differing = sum(map(disagree, sets))
    text = f"{sum(map(len, sets)):,} {noun(audit.run)} have a copy. "
    if differing:
        text += f"In {differing:,} of the sets, the labels disagree."
    rows = [
        (
            ", ".join(own.name for own in copies[:MAX_OF_A_SET])
            + ", …" * (len(copies) > MAX_OF_A_SET),
            ", ".join(dict.fromkeys(str(own.label) for own in copies if own.label is not None)),
            "they disagree" if disagree(copies) else "",
        )
        for copies in sets
    ]
    shown = gallery(photos.copy_tiles(audit)[:MAX_LISTED])
    shown = shown or table(["Copies", "Labels", ""], rows, MAX_LISTED)
    return [tag("h3", f"Sets of copies: {len(sets):,}"), tag("p", text), shown]


def of_sweep(tables: Tables, verdict: list[str], plot: Html) -> list[Html]:
    """The ranking. `verdict` says what sets the winner apart."""
    counts = Counter(record.status for record in tables.records)
    ended = ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
    parts = [tag("p", f"Each job trained a model with its own settings. The jobs: {ended}.")]
    parts += [tag("p", line, style="lead") for line in verdict]
    if ranking := tables.ranking():
        varied = set(tables.keys.values())
        rows = [
            [rank, *(_cell(value, key in varied) for key, value in entry.cells.items())]
            for rank, entry in enumerate(ranking, 1)
        ]
        parts.append(table(["rank", *ranking[0].cells], rows, MAX_RANKED))
        text = "Scores named val_ are of held-out data. For an error or a loss, lower is better."
        text += " The best of many scores tends to be a little better than new data will give."
        parts.append(tag("p", text, style="small"))
    failed = [(record.job, record.reason) for record in tables.records if record.status == "failed"]
    if failed:
        parts += [tag("h3", "Jobs that failed"), table(["Job", "Why"], failed, MAX_LISTED)]
    return section("Which settings did best", [*parts, plot])


def _cell(value: object, is_setting: bool) -> str:
    if isinstance(value, float) and not is_setting:
        return f"{value:.4g}"
    return cell_text(value) or ("default" if is_setting else "")


def winner_heading(folder: Path) -> Html:
    return tag("h1", f"The winner: {folder.name}", style="next")
