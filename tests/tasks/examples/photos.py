from pathlib import Path

from tests.data.images.making import save, with_boxes, write_resnet
from tests.tasks.examples import Example


def photos():
    write_resnet("resnet.safetensors")
    for number in range(12):
        photo, mask = with_boxes(number)
        save(f"good/{number}.png", photo)
        save(f"masks/{number}.png", mask)
    rows = (f"{number}.png,{['a', 'a;b', 'b'][number % 3]}\n" for number in range(12))
    Path("labels.csv").write_text("file,labels\n" + "".join(rows))


SMALL = {"data": "good", "shape": "32x32x3", "backbone": "resnet.safetensors"}
SHORT = SMALL | {"epochs": 2, "batch_size": 4}
EXAMPLES = {
    "multilabel": Example(photos, SHORT | {"labels": "labels.csv"}, "--labels labels.csv"),
    "segment": Example(photos, SHORT | {"task": "segment", "targets": "masks"}, "--targets masks"),
    "anomaly": Example(photos, SMALL | {"task": "anomaly"}),
}
