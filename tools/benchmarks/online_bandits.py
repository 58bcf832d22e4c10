"""The section `bandits` of the online benchmark, on generated logs of a recommender.

An event has a user with 8 strings and 2 numbers, and 10 of 10,000 items with 5 features each. Its
other two forms have the user's line alone, with the cost of one of 10 actions or of all of them.
"""

from statistics import median

import numpy as np

from tools.benchmarks.online import BLOCK, OURS, THEIRS, compare, launch, reported_loss
from tools.benchmarks.table import Table

ACTIONS = 10
ITEMS = 10_000
USER_STRINGS = 8
LINES_PER_EVENT = 4
# Each row's form of log, and its flags.
ROWS = (
    ("lines", "--cb_explore_adf -q ui"),
    ("lines", "--cb_explore_adf --squarecb -q ui -p /dev/null"),
    ("lines", "--cb_adf"),
    ("lines", "--cb_adf --cb_type dr -q ui"),
    ("numbers", f"--cb_explore {ACTIONS}"),
    ("classes", f"--csoaa {ACTIONS}"),
)


def _users(random, count):
    """Each user's text, and the segment that decides what they like."""
    sizes = np.geomspace(5, 1e4, USER_STRINGS)
    ranks = (sizes ** random.random((count, USER_STRINGS))).astype(np.int64)
    numbers = random.integers(1, 100, (count, 2))
    pattern = "|user " + " ".join(f"c{n}=%d" for n in range(USER_STRINGS)) + " age:%d visits:%d"
    return [pattern % tuple(row) for row in np.hstack([ranks, numbers]).tolist()], ranks[:, 0]


def write_logs(folder, events):
    random = np.random.default_rng(0)
    items = [
        f"|item id={n} topic={n % 20} brand={n % 317} shape={n % 3} price:{1 + n % 89 / 10:.1f}\n"
        for n in range(ITEMS)
    ]
    every_cost = " ".join(f"{action + 1}:%d" for action in range(ACTIONS))
    texts = {"lines": [], "numbers": [], "classes": []}
    for start in range(0, events, BLOCK):
        count = min(BLOCK, events - start)
        users, segments = _users(random, count)
        shown = (ITEMS ** random.random((count, ACTIONS))).astype(np.int64)
        taken = random.integers(ACTIONS, size=count)
        luck = random.random((count, ACTIONS))
        item_costs = np.where(luck < 0.05 + 0.3 * ((shown + segments[:, None]) % 4 == 0), -1, 0)
        costs = np.where(luck < 0.05 + 0.3 * (np.arange(ACTIONS) == segments[:, None]), -1, 0)
        columns = shown, taken, item_costs, costs
        for user, own, action, by_item, by_number in zip(
            users, *(column.tolist() for column in columns), strict=True
        ):
            lines = [items[item] for item in own]
            lines[action] = f"0:{by_item[action]}:{1 / ACTIONS} {lines[action]}"
            texts["lines"].append(f"shared {user}\n{''.join(lines)}\n")
            texts["numbers"].append(f"{action + 1}:{by_number[action]}:{1 / ACTIONS} {user}\n")
            texts["classes"].append(f"{every_cost % tuple(by_number)} {user}\n")
        for form, text in texts.items():
            with open(folder / form, "a") as file:
                file.writelines(text)
            text.clear()


def bandits(folder, flags):
    events = flags.lines // LINES_PER_EVENT
    write_logs(folder, events)
    reported_loss(launch([*OURS, "--no_stdin", "--cb_adf"]))  # Compiles, if a kernel is missing.
    table = Table(f"Seconds for {events:,} events of {ACTIONS} actions: medians.")
    for form, more in ROWS:
        data = ["-d", folder / form, *more.split()]
        commands = {"mptrain": [*OURS, *data, "--workers", flags.workers], "VW": [*THEIRS, *data]}
        turns, losses = compare(commands, flags.rounds)
        seconds = {name: median(times) for name, times in turns.items()}
        ratio = seconds["VW"] / seconds["mptrain"]
        table.add({"row": more, **seconds, "ratio": ratio, **losses}, turns)
    return table


SECTIONS = {"bandits": bandits}
