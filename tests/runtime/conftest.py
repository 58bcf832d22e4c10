import pytest

from mptrain.runtime.cache import compile_missing

SCALE, RELAY, HANG = (f"tests.runtime.kernels:{name}" for name in ("scale", "relay", "hang"))


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    """The test kernels, in a cache of their own: the cache's key covers only the package's sources.

    Gives the environment under which another process finds them.
    """
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPTRAIN_CACHE", str(folder))
        compile_missing([SCALE, RELAY, HANG])
    return {"MPTRAIN_CACHE": folder}
