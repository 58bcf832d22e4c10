"""Which split a drawn table gets, by reading alone."""

import numpy as np
import pytest

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.dependence.overlap import repeated
from mptrain.data.tables.learn import learn_table
from mptrain.data.tables.raw import MemoryTable

SEEDS = range(3)


def read(table, **flags):
    flags = {"target": "y", "features": "rich", "bagged": True} | flags
    return learn_table(MemoryTable(table), ReadOptions(**flags))


def numbers(rng, rows, count=4):
    return {f"x{n}": rng.normal(size=rows).round(3) for n in range(count)}


def labels(rng, rows):
    return rng.choice(["a", "b"], rows)


def rows_of(table, rows):
    return {name: np.asarray(column)[rows] for name, column in table.items()}


def shuffled(rng, table):
    return rows_of(table, rng.permutation(len(table["y"])))


def dates(days):
    return (np.datetime64("2020-01-01") + np.asarray(days)).astype(str)


def thrice(rng, table):
    source = rng.permutation(np.repeat(np.arange(len(table["y"])), 3))
    return rows_of(table, source), source


def stay_together(sets, sides):
    return len(set(zip(sets.tolist(), sides.tolist(), strict=True))) == len(set(sets.tolist()))


def names(found):
    return [column.name for column in found.table.columns]


@pytest.mark.parametrize("extra", [None, "id", "n", "ref", "listing", "same_id", "dropped"])
def test_copies_stay_in_one_fold(extra):
    rng = np.random.default_rng(0)
    table, source = thrice(rng, numbers(rng, 100) | {"y": labels(rng, 100)})
    more = {
        "id": rng.permutation(10**6)[:300],
        "n": 1000 + rng.permutation(300),
        "ref": rng.permutation(10**6)[:300],
        "listing": [f"L{n}" for n in range(300)],
        "same_id": source * 7,
        "dropped": rng.normal(size=300),
    }
    table |= {extra: more[extra]} if extra else {}
    found = read(table, drop="dropped" if extra == "dropped" else None)
    assert found.splitter.kind == "copies"
    assert stay_together(source, found.folds) and len(set(found.folds)) == 100
    assert "same_id" not in names(found)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["codes", "few values", "other price", "no target"])
def test_copies_of_other_kinds(kind, seed):
    rng = np.random.default_rng(seed)
    table = numbers(rng, 300) | {"y": rng.normal(size=300)}
    if kind == "codes":
        table = {f"x{n}": rng.integers(0, 4, 300) for n in range(8)} | {"y": labels(rng, 300)}
    elif kind == "few values":
        table = {f"x{n}": rng.integers(0, 3, 300) for n in range(3)} | {"y": table["y"]}
    table, source = thrice(rng, table)
    if kind == "other price":
        table["y"] = table["y"] + rng.normal(0, 0.05, 900)
    flags = {"target": None, "target_kind": "none", "features": "plain", "bagged": False}
    splitter = read(table, **(flags if kind == "no target" else {})).splitter
    held = splitter.held_out(0.2, 0)
    assert splitter.kind == "copies"
    assert len(set(source[held]) & set(source[~held])) <= (2 if kind == "codes" else 0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize("kind", ["plain", "one-hot", "twins", "correlated", "skewed", "rule"])
def test_rows_that_coincide_by_chance_keep_their_folds(kind, rows, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 4, (5, rows))
    if kind == "correlated":
        codes = np.where(rng.random((5, rows)) < 0.7, codes[0], codes)
    elif kind == "skewed":
        codes = rng.geometric(0.6, (5, rows))
    table = {f"x{n}": own for n, own in enumerate(codes)}
    if kind == "one-hot":
        table = {f"{name}_{n}": 1 * (own == n) for name, own in table.items() for n in range(4)}
    elif kind == "twins":
        table |= {f"{name}_squared": own**2 for name, own in table.items()}
    noise = 0 if kind == "rule" else rng.normal(size=rows)
    table["y"] = np.where(codes[0] + codes[1] + noise > 3, "a", "b")
    found = read(table)
    assert found.splitter.kind == "random"
    assert np.array_equal(found.folds, read(table, split="random").folds)


def test_two_copies_are_found_among_two_measurements():
    rng = np.random.default_rng(0)
    table = rows_of(numbers(rng, 300, 2) | {"y": labels(rng, 300)}, np.arange(302) % 300)
    assert np.array_equal(read(table).splitter.copies, np.arange(302) % 300)


def machines(rng, count=60, readings=7, noise=0.1):
    source = np.repeat(np.arange(count), readings)
    table = rows_of(numbers(rng, count) | {"y": labels(rng, count)}, source)
    for name in list(table)[:-1]:
        table[name] = table[name] + rng.normal(0, noise, len(source))
    return table, source


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("shared", ["target", "features", "both"])
@pytest.mark.parametrize("column", ["machine_id", "unit", "serial", "k"])
def test_groups_stay_in_one_fold(column, shared, seed):
    rng = np.random.default_rng(seed)
    table, source = machines(rng, noise=3 if shared == "target" else 0.1)
    if shared == "features":
        table["y"] = rng.normal(size=60)[source] + rng.normal(size=len(source))
    spelt = {"unit": np.char.add("u", source.astype(str)), "serial": rng.permutation(9999)[source]}
    table[column] = spelt.get(column, source)
    found = read(table)
    assert (found.splitter.kind, found.splitter.column) == ("groups", column)
    assert stay_together(source, found.folds)
    assert column not in names(found) and column in names(read(table, keep=column))


def test_close_readings_make_a_group_but_equal_attributes_do_not():
    rng = np.random.default_rng(0)
    table, source = machines(rng)
    table |= {"turn": np.arange(420) % 7, "hour": rng.integers(0, 24, 420), "machine_id": source}
    table["y"] = rng.normal(size=60)[source] + rng.normal(0, 0.3, 420)
    assert read(table).splitter.column == "machine_id"
    assert read(table | rows_of(numbers(rng, 60), source)).splitter.kind == "random"


def test_groups_are_found_in_a_dropped_column_and_beside_copies_and_dates():
    rng = np.random.default_rng(0)
    table, source = machines(rng)
    table |= {"unit": source, "date": dates(np.arange(420) % 7)}
    table, _ = thrice(rng, table)
    found = read(table, drop="unit")
    assert found.splitter.column == "unit" and stay_together(table["unit"], found.folds)
    assert found.splitter.copies is not None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["city", "region", "age", "size", "sorted", "shop"])
def test_honest_predictors_are_no_groups(kind, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 8 if kind == "region" else 40, 1000)
    table = numbers(rng, 1000) | {kind: np.char.add("c", codes.astype(str))}
    table["y"] = rng.normal(size=40)[codes] + rng.normal(0, 0.05 if kind == "city" else 1, 1000)
    if kind == "region":
        table["y"] = np.where(codes % 2, "a", "b")
    elif kind == "age":
        table |= {"age": codes + 20, "y": np.where(codes > 17, "a", "b")}
    elif kind == "size":
        table = {name: codes + table[name] for name in ("x0", "x1", "y")} | {"size": codes}
    elif kind == "sorted":
        table |= {"y": np.sort(labels(rng, 1000)), "sorted": codes % 20}
    found = read(table)
    assert found.splitter.kind == "random" and kind in names(found)
    if kind == "shop":
        assert "known values of 'shop' (--split-by" in found.splitter.reason


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["daily", "workdays", "monthly", "panel", "ragged", "log", "walk"])
def test_series_are_scored_on_their_latest_rows(kind, seed):
    rng = np.random.default_rng(seed)
    steps = np.arange(400)
    days = {
        "workdays": steps // 5 * 7 + steps % 5,
        "monthly": (steps * 30.44).astype(int),
        "panel": steps // 10,
        "ragged": steps % 40 + rng.integers(0, 60, 10)[steps // 40],
        "log": np.sort(rng.integers(0, 500, 400)),
        "walk": np.sort(rng.integers(0, 2000, 400)),
    }.get(kind, steps)
    table = numbers(rng, 400, 1) | {"when": dates(days), "y": rng.normal(size=400)}
    if kind == "ragged":
        table["shop"] = np.char.add("s", (steps // 40).astype(str))
    elif kind == "walk":
        table["y"] = table["y"].cumsum()
    table = table if kind == "log" else shuffled(rng, table)
    splitter = read(table).splitter
    held = splitter.held_out(0.2, 0)
    assert (splitter.kind, splitter.column) == ("time", "when")
    assert min(table["when"][held]) > max(table["when"][~held])
    assert read(table, split="random").splitter.kind == "random"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("rows", "span"), [(500, 20_000), (6000, 1500), (1000, 1500)])
@pytest.mark.parametrize("target", ["smooth", "step", "unrelated"])
def test_a_birthday_makes_no_series(target, rows, span, seed):
    rng = np.random.default_rng(seed)
    days = rng.integers(-span, 0, rows)
    age = -days / span + rng.normal(0, 0.05, rows)
    y = {"smooth": age, "step": np.where(age > 0.5, "a", "b")}.get(target, labels(rng, rows))
    table = numbers(rng, rows, 2) | {"d": dates(days), "sex": labels(rng, rows), "y": y}
    assert read(table).splitter.kind == "random"


@pytest.mark.parametrize("flag", ["split_by", "split_time"])
def test_copies_stay_together_under_a_flag(flag):
    rng = np.random.default_rng(0)
    source = np.r_[np.arange(400), np.arange(20)]
    table = rows_of(numbers(rng, 400) | {"y": labels(rng, 400)}, source)
    table["by"] = np.arange(420) // (4 if flag == "split_by" else 1)
    splitter = read(table, **{flag: "by"}).splitter
    for train, test in splitter.folds(4, 0):
        assert not set(source[train]) & set(source[test])
        assert not set(table["by"][train]) & set(table["by"][test])


@pytest.mark.parametrize("seed", SEEDS)
def test_held_out_groups_are_even_and_leave_each_class_its_rows(seed):
    rng = np.random.default_rng(seed)
    table, source = machines(rng)
    table |= {"machine_id": source, "y": np.repeat(["a"] * 49 + ["b"] * 10 + ["c"], 7)}
    held = read(table).splitter.held_out(0.2, seed)
    assert sorted(set(table["y"][~held])) == ["a", "b", "c"]
    assert (table["y"][held] == "b").sum() == 14


def test_keys_ignore_the_order_of_columns_and_the_other_rows():
    rng = np.random.default_rng(0)
    table = numbers(rng, 200) | {"c": rng.choice(list("pqrs"), 200), "y": labels(rng, 200)}
    part = dict(reversed(rows_of(table, np.arange(50, 90)).items()))
    keys = read(table).splitter.keys
    assert len(set(keys)) == 200 and np.array_equal(read(part).splitter.keys, keys[50:90])


@pytest.mark.parametrize("values", [10, 1000, 30_000])
def test_overlap_by_chance_is_none_but_more_is(values):
    rng = np.random.default_rng(0)
    draws = [(rng.integers(0, values, 1000), rng.integers(0, values, 300)) for _ in range(40)]
    assert sum(repeated(known, new).any() for known, new in draws) <= 1
    known, new = draws[0]
    assert repeated(known, known).all()
    if values > 10:
        assert repeated(known, np.r_[known[:200], new[:100]])[:200].all()


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_category_that_predicts_its_class_makes_no_copies(noise):
    rng = np.random.default_rng(0)
    item = rng.integers(0, 300, 3000)
    is_odd = (item % 2 == 1) != (rng.random(3000) < noise)
    table = {"item": [f"i{n}" for n in item], "y": np.where(is_odd, "a", "b")}
    assert read(table, categorical="item").splitter.kind == "random"
