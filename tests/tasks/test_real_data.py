"""The defaults are good, on data that played no part in training."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import ReadOptions
from tests.data.making import whole, write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "most"),
    [("penguins", "species", 0.03), pytest.param("diamonds", "price", 650, marks=pytest.mark.slow)],
)
def test_a_table_with_every_fifth_row_held_out(name, target, most, real_data, command):
    header, *rows = (real_data / f"tables/{name}.csv").read_text().splitlines(True)
    write(Path("test.csv"), "".join([header, *rows[4::5]]))
    del rows[4::5]
    write(Path("train.csv"), "".join([header, *rows]))
    command.run(f"train --data train.csv --target {target} --out run")
    assert command.json("eval run --data test.csv")["error"] <= most


@pytest.mark.slow
def test_the_denoiser_gains_7_db_on_another_photo(real_data, command):
    Path("five").mkdir()
    for photo in (real_data / "photos").iterdir():
        if photo.name != "coffee.png":
            Path("five", photo.name).symlink_to(photo.absolute())
    command.run("train --preset denoiser --data five --epochs 3 --out run")
    report = command.json(f"eval run --data {real_data}/photos/coffee.png")
    assert report["psnr"] - report["input_psnr"] >= 7


@pytest.mark.slow
def test_an_autoencoder_of_trousers_tells_them_from_other_clothes(real_data, command):
    train, test = (
        load_dataset(real_data / f"fashion-mnist/{part}-images-idx3-ubyte.gz", ReadOptions())
        for part in ("train", "t10k")
    )
    np.save("trousers.npy", whole(train)[whole(train, "y") == 1])
    np.save("test.npy", whole(test))
    command.run("train --data trousers.npy --out run")
    errors = command.json("predict run --data test.npy")["error"]
    assert roc_auc_score(whole(test, "y") != 1, errors) >= 0.95
