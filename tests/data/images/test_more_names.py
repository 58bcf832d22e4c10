"""Names of good and defective parts that are phrases, and a rarer separator of labels."""

from pathlib import Path

import pytest

from mptrain.data.images.labels.lists import split_cells
from mptrain.data.images.verdicts import good_photos


@pytest.mark.parametrize(
    "pair",
    ["in_spec out_of_spec", "within-tolerance out-of-tolerance", "A_grade B_grade", "ok OffSpec"],
)
def test_phrases(pair):
    names = [f"{folder}/1.png" for folder in pair.split()]
    assert good_photos(Path("parts"), names) == names[:1]


def test_a_colon_separates_known_labels():
    assert split_cells(["rust", "scab", "rust:scab"], False, "t")["rust:scab"] == ["rust", "scab"]
    assert split_cells(["dog", "cat:manx"], False, "t")["cat:manx"] == ["cat:manx"]
