"""A forecasting model that an earlier release has written."""

import pandas as pd

import mptrain
from tests.processes import ROOT

STORED = ROOT / "tests/stored/forecast-1"


def test_it_forecasts_as_it_did_alone_and_with_newer_rows():
    model = mptrain.load(STORED / "model.safetensors")
    tables = [model.predict_table(data, interval=0.9) for data in (None, STORED / "newer.csv")]
    found = pd.concat(map(pd.DataFrame, tables), ignore_index=True)
    expected = pd.read_csv(STORED / "expected.csv")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=5e-3)
