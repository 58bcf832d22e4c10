from safetensors.torch import load_file

from tests.data.images.making import write_resnet
from tools.benchmarks.resnet_peer import ResNet


def write(folder):
    write_resnet(folder / "model.safetensors", blocks=(1, 2, 1, 1))
    (folder / "config.json").write_text('{"architecture": "resnet18"}')


def features(folder, photos):
    return ResNet(load_file(folder / "model.safetensors"), fold=False)(photos)
