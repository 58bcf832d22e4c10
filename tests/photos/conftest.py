import pytest

from tests.photos.making import write_resnet
from tests.usage.conftest import command  # noqa: F401


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return write_resnet(tmp_path_factory.mktemp("backbone") / "tiny.safetensors")
