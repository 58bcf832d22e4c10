"""A resumed run reads its table's columns as it did at its start, whatever the rules are now."""

import numpy as np
import pytest

import mptrain
from mptrain.data.tables.screening import exclusion
from mptrain.errors import InputError
from mptrain.net.model import read_model


@pytest.mark.parametrize("network", [{"effort": "fast"}, {"net": "dense:1"}])
def test_columns_stay_as_they_were_read(network, tmp_path, monkeypatch):
    size, noise = np.random.default_rng(0).normal(size=(2, 120))
    data = {"store_id": np.arange(120) * 5 % 7, "size": size.copy(), "y": size + noise}
    data["size"][::10] = -999
    settings = {"target": "y", "out": tmp_path, "workers": 1, "epochs": 1, **network}
    with monkeypatch.context() as patch:
        patch.setattr(exclusion, "are_labels", lambda *_: False)
        patch.setattr("mptrain.data.tables.missing_codes._verdicts", lambda _: {})
        mptrain.train(data=data, **settings)
    mptrain.train(data=data, resume=True, **settings)
    columns = read_model(tmp_path).preprocessing.table.columns
    assert [(column.kind, column.codes) for column in columns] == [("number", ())] * 2
    data["store_id"][0] = 3
    with pytest.raises(InputError, match="has changed"):
        mptrain.train(data=data, resume=True, **settings)
