"""New rows whose columns have changed their meaning are refused, and ordinary ones are not."""

import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import mptrain
from mptrain.cli.main import main
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError

STATES = ["Ohio", "Iowa", "Utah", "Maine", "Texas", "Idaho", "Alaska", "Oregon"]
OPTIONS = ReadOptions(target="price", features="rich", keep="serial")


def sales(count, seed, first_day=0, days=730):
    """Sales in the order of time. The price depends on every column but `noise`."""
    random = np.random.default_rng(seed)
    day = first_day + np.sort(random.integers(0, days, count))
    area = random.lognormal(7.2, 0.45, count).round()
    frame = pd.DataFrame(
        {
            "date": (np.datetime64("2021-01-01") + day).astype(str),
            "year": 2021 + day // 365,
            "serial": 1000 + 5 * first_day + 3 * np.arange(count),
            "area": area,
            "rooms": (area / 300 * random.lognormal(0, 0.15, count)).round().clip(1),
            "celsius": (12 - 11 * np.cos(day / 58.1) + random.normal(0, 3, count)).round(1),
            "latitude": random.uniform(36, 39, count).round(3),
            "longitude": random.uniform(27, 44, count).round(3),
            "sex": random.choice(["male", "female"], count),
            "state": random.choice(STATES, count),
            "batch": [f"B-{number}" for number in day // 60],
            "rented": random.integers(20, 101, count),
            "fee": random.integers(100, 900, count),
            "noise": random.normal(50, 5, count).round(2),
        }
    )
    parts = [day, area, frame.celsius, frame.latitude, frame.longitude, frame.sex == "male"]
    parts += [frame.state.map(STATES.index), frame.rented, frame.fee]
    signal = sum(np.asarray(part, float) / (np.std(part) or 1) for part in parts)
    signal = signal - np.mean(signal) + random.normal(0, 0.5, count)
    frame["price"] = (300_000 + 20_000 * signal).round()
    return frame.assign(rented=spelt(frame.rented, "{}%"), fee=spelt(frame.fee, "${}"))


def spelt(values, form):
    return [form.format(value) for value in values]


def bare(texts):
    return texts.str.strip("$%").astype(float)


TRAINING = sales(2000, 0)
NEW = sales(200, 1)


@pytest.fixture(scope="module")
def learnt():
    return load_dataset(TRAINING, OPTIONS).preprocessing


BREAKS = {
    "square metres": {"area": (NEW.area / 10.764).round()},
    "times 100": {"area": NEW.area * 100},
    "a third in another unit": {"area": np.where(NEW.index % 5 < 2, NEW.area * 144, NEW.area)},
    "thousands": {"fee": bare(NEW.fee) / 1000},
    "Fahrenheit": {"celsius": NEW.celsius * 1.8 + 32},
    "Kelvin": {"celsius": NEW.celsius + 273.15},
    "another sign": {"longitude": -NEW.longitude},
    "fractions for percentages": {"rented": bare(NEW.rented) / 100},
    "another currency": {"fee": spelt(bare(NEW.fee), "€{}")},
    "money for percentages": {"rented": spelt(bare(NEW.rented), "${}")},
    "initials": {"sex": NEW.sex.str[0].str.upper()},
    "numbered categories": {"sex": (NEW.sex == "male").astype(int)},
    "one of two renamed": {"sex": NEW.sex.replace("male", "man")},
    "abbreviations": {"state": NEW.state.str[:2].str.upper()},
    "zeros": {"area": 0},
    "empty numbers": {"area": np.nan},
    "empty categories": {"sex": ""},
    "empty dates": {"date": ""},
    "a code for missing": {"area": -999},
    "swapped, though they overlap": {"latitude": NEW.longitude, "longitude": NEW.latitude},
    "moved by a column": {"rooms": NEW.celsius, "area": NEW.rooms, "celsius": NEW.latitude},
    "a target in thousands": {"price": NEW.price / 1000},
    "a target's logarithm": {"price": np.log(NEW.price)},
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_refused_unless_allowed(name, learnt):
    broken = NEW.assign(**BREAKS[name])
    with pytest.raises(InputError, match="--allow-drift") as refusal:
        load_like(broken, learnt, ReadOptions())
    assert any(repr(column) in str(refusal.value) for column in BREAKS[name])
    assert len(load_like(broken, learnt, ReadOptions(allow_drift=True))) == len(NEW)


def test_the_message_has_both_ranges(learnt):
    with pytest.raises(InputError) as refusal:
        load_like(NEW.assign(area=np.linspace(50, 250, 200)), learnt, ReadOptions())
    low, high = np.quantile(TRAINING.area, [0.05, 0.95])
    now, then = str(refusal.value).split("but in training")
    assert now == "column 'area' of the data is mostly 60.05 to 239.9, "
    words = then.replace(",", "").replace(":", "").split()
    assert [float(words[3]), float(words[5])] == pytest.approx([low, high], rel=0.05)


MANY = sales(20_000, 2)
ORDINARY = {
    "more rows": MANY,
    "the next weeks": sales(3000, 3, first_day=730, days=30),
    "years later": sales(3000, 3, first_day=2000),
    "one season": MANY[MANY.date.str[5:7].isin(["12", "01", "02"])],
    "one state": MANY[MANY.state == "Ohio"],
    "a new state alone": NEW.assign(state="Nevada"),
    "a few new states": NEW.assign(state=np.resize([*STATES, "Nevada", "Kansas", "Maryland"], 200)),
    "the largest": TRAINING.nlargest(25, "area"),
    "the smallest": TRAINING.nsmallest(25, "area"),
    "the cheapest": MANY.nsmallest(2000, "price"),
    "dearer by a fifth": MANY.assign(price=MANY.price * 1.2),
    "a wild cell": NEW.assign(area=[1e12, *NEW.area[1:]]),
    "a single wild row": NEW[:1].assign(area=5, sex="M"),
    "a column that does not matter": NEW.assign(noise=NEW.noise * 100),
    "percentages without their sign": NEW.assign(rented=bare(NEW.rented)),
    "amounts without their sign": NEW.assign(fee=bare(NEW.fee)),
    "the currency's code": NEW.assign(fee=spelt(bare(NEW.fee), "USD {}")),
    "a third of the cells empty": NEW.assign(area=NEW.area.where(NEW.index % 3 > 0)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_rows_pass(name, learnt):
    assert len(load_like(ORDINARY[name], learnt, ReadOptions())) == len(ORDINARY[name])


def passes(training, new):
    """Whether `new` may follow `training`, in a column that decides the target."""
    target = pd.factorize(np.asarray(training), sort=True)[0] + 0.5
    options = ReadOptions(target="y", keep="x", val_split=0.0)
    preprocessing = load_dataset({"x": training, "y": target}, options).preprocessing
    try:
        load_like({"x": new}, preprocessing, ReadOptions(arrays=("x",)))
    except InputError as error:
        assert "--allow-drift" in str(error)
        return False
    return True


def drawn(values, count=600):
    return np.random.default_rng(0).choice(values, count).tolist()


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (["12 %", "7.5 %"], ["0.12"], False),
        (["12 %", "7.5 %"], ["0.9"], False),
        (["12 %", "7.5 %"], ["9"], True),
        (["0.3%", "0.5%"], ["0.4"], True),
        (["0.12", "0.075"], ["12%"], False),
        (["12", "75"], ["30%"], True),
        (["€12", "€7"], ["¥900"], False),
        (["€12", "€7"], ["¥0"], True),
        (drawn([0, 1]), drawn([1, 2]), False),
        (drawn([1, 2, 3]), [4] * 100, True),
        (drawn([2022, 2023]), [2031] * 100, True),
        (drawn(range(20230101, 20230129)), drawn(range(20240101, 20240129)), True),
        (np.random.default_rng(0).permutation(600).tolist(), list(range(2000, 2400)), True),
        (drawn(range(-50, 50)), drawn(np.arange(-50, 50) / 100), False),
        (
            drawn([0] * 400 + list(range(50, 150))),
            drawn([0] * 400 + list(range(5000, 5100))),
            False,
        ),
        (drawn([0] * 400 + list(range(50, 150))), [0] * 5000, True),
        (drawn(["Jan", "Feb", "Mar"]), drawn(["Apr", "May", "Jun"]), True),
        (drawn(["Jan", "Feb", "Mar"]), drawn(["January", "February", "March"]), False),
    ],
)
def test_one_column(training, new, expected):
    assert passes(training, new) == expected


def test_a_partner_tells_another_unit_from_a_part_of_the_table():
    random = np.random.default_rng(0)
    homes = random.lognormal(5, 1.2, 10_000)
    frame = pd.DataFrame({"homes": homes, "rooms": homes * random.lognormal(1.5, 0.2, 10_000)})
    frame["y"] = np.log(homes) + random.normal(size=10_000)
    preprocessing = load_dataset(frame, ReadOptions(target="y")).preprocessing
    assert len(load_like(frame.nsmallest(100, "rooms"), preprocessing, ReadOptions())) == 100
    with pytest.raises(InputError, match=r"'rooms' .* another proportion to 'homes'"):
        load_like(frame[:100].assign(rooms=frame.rooms / 10), preprocessing, ReadOptions())


def test_a_column_that_acts_only_through_another_matters():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 3000))
    columns = {"a": a, "b": b, "c": c, "noise": noise, "y": a * b + c}
    table = load_dataset(columns, ReadOptions(target="y")).preprocessing.table
    assert [column.profile.matters for column in table.columns] == [True, True, True, False]


def test_a_model_without_a_target_takes_a_file_of_anomalies():
    numbers = TRAINING[["area", "celsius"]]
    preprocessing = load_dataset(numbers, ReadOptions(target_kind="none")).preprocessing
    assert len(load_like(numbers * 100, preprocessing, ReadOptions())) == len(numbers)


def test_a_profile_holds_no_cell():
    salaries = np.random.default_rng(0).lognormal(11, 0.5, 300).round(2)
    salaries[0] = 9_876_543.21
    options = ReadOptions(target="y")
    table = load_dataset({"salary": salaries, "y": -salaries}, options).preprocessing.table
    for column in (*table.columns, table.target):
        stored = np.abs(column.profile.quantiles)
        assert not np.isin(stored, salaries).any()
        assert stored.max() < np.sort(salaries)[-3] * 1.1
        assert len(json.dumps(msgspec.to_builtins(column.profile))) < 400


def test_a_model_without_profiles_checks_only_units(learnt):
    columns = tuple(replace(column, profile=None) for column in learnt.table.columns)
    older = replace(learnt, table=replace(learnt.table, columns=columns))
    assert len(load_like(NEW.assign(**BREAKS["times 100"]), older, ReadOptions())) == len(NEW)
    with pytest.raises(InputError, match="is in €, but in training it was in \\$"):
        load_like(NEW.assign(**BREAKS["another currency"]), older, ReadOptions())


def test_every_way_to_a_prediction_checks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = ["area", "celsius", "price"]
    broken = NEW[names].assign(**BREAKS["times 100"])
    TRAINING[names].to_csv("sales.csv", index=False)
    broken.to_csv("broken.csv", index=False)
    train = "train --data sales.csv --target price --net dense:1 --epochs 1 --workers 1"
    assert main(f"{train} --out run".split()) == 0
    for line in (
        "predict run --data broken.csv",
        "eval run --data broken.csv",
        "explain run --data broken.csv",
        "plot run --kind residuals --data broken.csv",
        f"{train} --val broken.csv --out validated",
        f"{train} --test broken.csv --out tested",
    ):
        capsys.readouterr()
        assert main(line.split()) == 2
        assert "column 'area' of" in capsys.readouterr().err
        assert main([*line.split(), "--allow-drift"]) == 0
    model = mptrain.load("run")
    for data in (broken, broken[names[:2]].to_numpy()):
        with pytest.raises(InputError, match="'area'"):
            model.predict(data)
        assert len(model.predict(data, allow_drift=True)) == len(broken)
