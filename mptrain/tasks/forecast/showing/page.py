"""The report of a forecasting run."""

from mptrain.data.tables.raw import listed
from mptrain.inference.session import InferenceSession
from mptrain.tasks.base import Section
from mptrain.tasks.forecast.model.forecaster import facts
from mptrain.tasks.forecast.reading.future import panel_of
from mptrain.tasks.forecast.reading.layout import history_of, layout_of
from mptrain.tasks.forecast.showing import charts, words
from mptrain.tasks.forecast.showing.scores import LEVEL, score_cells
from mptrain.training.run import Result

MEANINGS = {
    "val_mase": (
        "MASE",
        "each series' mean error, over its usual change from one season to the next; 0 is perfect",
    ),
    "val_wape": ("Weighted absolute error", "all errors together, as a share of all true values"),
    "val_coverage": ("Coverage", f"how often the truth lay within the {LEVEL:.0%} interval"),
    "val_planned_mase": ("MASE with plans", "if the future of the plans is given"),
}


def sections(session: InferenceSession, result: Result) -> list[Section]:
    model = session.model
    layout = layout_of(model.preprocessing)
    history = history_of(model)
    reading = Section("How the data was read", rows=words.reading(history, layout))
    if result.get("val_mase") is None:
        unknown = "That is not known: the run has not finished its backtests. --resume goes on."
        return [Section("How good it is", [unknown]), reading]
    caption = (
        "The latest values of each series, and its forecast. The band should hold "
        f"{LEVEL:.0%} of what will come true."
    )
    if layout.known:
        caption += " Where the table lacks the future of a column, that was guessed from its past."
    panel = panel_of(history, layout, None)
    chart = (lambda: charts.draw(session, history, layout, panel, []), caption)
    early = words.early_ends(history, layout)
    method = [
        f"By {result.get('split_reason')}. At each origin, all later values were hidden, and "
        "forecast from the earlier ones."
    ]
    if known := [own.name for own in layout.known if own.is_required]:
        method.append(f"The backtests were given the true future of {listed(known, str)}.")
    if plans := [own.name for own in layout.known if not own.is_required]:
        method.append(f"The backtests had to guess the future of {listed(plans, str)}.")
    blend = facts(model)["blend"]
    method.append(f"The model has since learnt the hidden values too. Its blend is: {blend}.")
    return [
        _quality(result, layout.target.name),
        Section("The forecasts", [f"T{early[1:]}."] if early else [], charts=[chart]),
        Section("How that was measured", method),
        reading,
    ]


def _quality(result: Result, target: str) -> Section:
    mase, _, naive = score_cells(result, "val_mase")
    wape = score_cells(result, "val_wape")[0]
    lines = [f"In backtests, the forecasts were off by {wape} of all {target}."] if wape else []
    if (result.get("val_mase_high") or float("inf")) < result["val_mase_naive"]:
        verdict = "This model is clearly better."
    else:
        is_better = result["val_mase"] < result["val_mase_naive"]
        verdict = (
            "This model is better, but not clearly." if is_better else "This one is no better."
        )
    lines.append(
        f"Their MASE is {mase}. Seasonal naive, which repeats the last season, has {naive}. "
        + verdict
    )
    rows = [(name, *score_cells(result, key), text) for key, (name, text) in MEANINGS.items()]
    header = ("Score", "Model", "95% interval", "Seasonal naive", "Meaning")
    return Section("How good it is", [" ".join(lines)], header, [row for row in rows if row[1]])
