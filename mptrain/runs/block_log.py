"""What the log says of a finished block."""

import math

from mptrain.runs.progress import Block

LINE_WIDTH = 79
SEPARATOR = " | "
INDENT = "  "


def describe_block(
    block: Block, epochs: float | None, blocks: float | None, reports_rmse: bool
) -> str:
    """Lines that fit a terminal of 80 columns. `epochs` and `blocks` are the run's length."""

    def quality(error: float, loss: float) -> str:
        return f"{describe_error(error, reports_rmse)} loss {_digits(loss)}"

    epoch = _count("epoch", block.epoch, epochs)
    number = _count("block", block.block, blocks)
    # The unit in which the length was given comes first.
    main_count, other_count = (number, epoch) if epochs is None and blocks else (epoch, number)
    first = [main_count, f"train {quality(block.train_error, block.train_loss)}"]
    if block.val_error is not None:
        first.append(f"val {quality(*block.metrics)}")
    second = [other_count]
    if block.val_auc is not None:
        second.append(f"AUC {block.val_auc:.4f} AP {block.val_average_precision:.4f}")
    second.append(f"best {quality(block.best_error, block.best_loss)}")
    second.append(f"{block.compute_seconds:.2f} of {block.seconds:.2f} s")
    events = []
    if block.saved:
        events.append("saved")
    if block.best:
        events.append("new best")
    if block.action:
        events.append(block.action)
    if events:
        second.append(", ".join(events))
    return "\n".join(_lines(first, "") + _lines(second, INDENT))


def describe_error(error: float, reports_rmse: bool) -> str:
    """An error as the log and the progress bar show it."""
    return f"RMSE {_digits(error)}" if reports_rmse else f"error {error:6.2%}"


def _digits(value: float) -> str:
    return f"{value:#.4g}".removesuffix(".")


def _count(unit: str, done: float, total: float | None) -> str:
    text = f"{unit} {round(done, 2):,.12g}"
    return text if total in (None, math.inf) else f"{text} of {total:,.12g}"


def _lines(parts: list[str], indent: str) -> list[str]:
    """A line breaks only between parts."""
    lines = [indent + parts[0]]
    for part in parts[1:]:
        if len(lines[-1] + SEPARATOR + part) <= LINE_WIDTH:
            lines[-1] += SEPARATOR + part
        else:
            lines.append(INDENT + part)
    return lines
