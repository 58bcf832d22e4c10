import os

import pytest

from mptrain.errors import InputError
from mptrain.runtime.guard import check_outputs


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_to_an_input_is_refused_by_both_flags(tmp_path, link):
    (tmp_path / "data.csv").write_text("a\n1\n")
    link(tmp_path / "data.csv", tmp_path / "other.csv")
    with pytest.raises(InputError, match=r"--out .* --data"):
        check_outputs([("--data", tmp_path / "data.csv")], [("--out", tmp_path / "other.csv")])


def test_two_outputs_may_share_only_a_device(tmp_path):
    check_outputs([], [("-p", os.devnull), ("-r", os.devnull)])
    with pytest.raises(InputError, match=r"-r .* -p"):
        check_outputs([], [("-p", tmp_path / "new"), ("-r", f"{tmp_path}/./new")])
