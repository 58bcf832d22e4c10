"""Drawn logs of bandits and of classes with costs."""

import functools
import random
import re

from tests.online.support import assert_close

CHOICES = 4


def _context(draw):
    users = " ".join(f"u{draw.randrange(8)}" for _ in range(draw.randint(1, 3)))
    return f"|user {users} hour:{draw.uniform(0.1, 1):.3f} | day{draw.randrange(7)}"


def _action(draw):
    # Rare items are still unknown when they first come, so that their scores tie.
    item = draw.randrange(12) if draw.random() < 0.8 else draw.randrange(10**6)
    more = draw.choice(["", "", f" price:{draw.uniform(0.5, 2):.2f}", f" | kind{item % 3}"])
    return item, f"|item id={item}{more}"


def _cost(draw, item):
    return draw.choice([0, -1, 1, round(item % 3 / 2 - 0.5 + draw.gauss(0, 0.2), 3)])


def _probability(draw):
    return draw.choice([0.25, 0.5, 1, round(draw.uniform(0.1, 1), 3)])


def _lines_event(draw, number, classes):
    count = draw.randint(1, 6)
    is_labeled = draw.random() < 0.9
    logged = draw.randrange(count)
    tag = draw.choice(["", "", f"'e{number} "])
    lines = draw.choice([[], ["shared |"], *[[f"shared {tag}{_context(draw)}"]] * 6])
    for place in range(count):
        item, features = _action(draw)
        label = f"{place + 1}" if classes else ""
        if is_labeled and classes:
            label += f":{_cost(draw, item)}"
        elif is_labeled and place == logged:
            label = f"{draw.randrange(9)}:{_cost(draw, item)}:{_probability(draw)}"
        lines.append(f"{label} {draw.choice(['', '', f'a{place}'])}{features}")
    return "\n".join(lines) + "\n\n"


def _line_event(draw, number, classes):
    if classes:
        listed = draw.sample(range(1, CHOICES + 1), draw.randint(1, CHOICES))
        costs = [f"{choice}:{_cost(draw, choice)}" for choice in listed]
        label = " ".join(draw.choice([[], map(str, listed), *[costs] * 12]))
    else:
        action = draw.randint(1, CHOICES)
        label = f"{action}:{_cost(draw, action)}:{_probability(draw)}"
        label = label if draw.random() < 0.9 else ""
    return f"{label} {draw.choice(['', f'e{number}'])}{_context(draw)} {_action(draw)[1]}\n"


@functools.cache
def events(flags, count=400, seed=0):
    """A text for each event, in the format that these flags read. They fill several chunks."""
    draw = random.Random(seed)
    write_event = _lines_event if "_adf" in flags or "_ldf" in flags else _line_event
    return [write_event(draw, number, "csoaa" in flags) for number in range(count)]


def log(flags, count=400):
    return "".join(events(flags, count))


def assert_same_answers(found, expected):
    """Actions whose scores differ only by rounding may change places, but their numbers may not."""

    def by_action(ranking):
        return " , ".join(sorted(ranking[0].split(",")))

    def by_rank(ranking):
        return " , ".join(pair.partition(":")[2] for pair in ranking[0].split(","))

    for rewrite in (by_action, by_rank):
        assert_close(*(re.sub(r"(?m)^\d+:\S+", rewrite, text) for text in (found, expected)))
