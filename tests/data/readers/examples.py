"""A small source for each reader. A new reader may bring its own, in example_NAME.py.

Each function writes its files to an empty folder. It returns the source, the options that it
needs, and the inputs that the source holds, or None if they are changed on the way.
"""

import numpy as np

from tests.data.making import cifar_bytes, csv_text, idx_bytes, orders, pixels, save_image, write

IMAGES = pixels(6, 32, 32, 3)
LABELS = np.arange(6, dtype=np.uint8) // 3


def cifar(folder):
    write(folder / "data_batch_1.bin", cifar_bytes(IMAGES, LABELS))
    return folder, {}, IMAGES


def idx(folder):
    write(folder / "train-labels-idx1-ubyte", idx_bytes(LABELS))
    return write(folder / "train-images-idx3-ubyte", idx_bytes(IMAGES)), {}, IMAGES


def memory(folder):
    return (IMAGES, LABELS), {}, IMAGES


def numpy_files(folder):
    np.savez(folder / "set.npz", x=IMAGES, y=LABELS)
    return folder / "set.npz", {}, IMAGES


def photos(folder):
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        save_image(folder / f"{label}/{number}.png", image)
    return folder, {}, IMAGES


def raw_bytes(folder):
    return write(folder / "set.raw", IMAGES.tobytes()), {"shape": (32, 32, 3)}, IMAGES


def tables(folder):
    return write(folder / "orders.csv", csv_text(orders())), {"target": "label"}, None
