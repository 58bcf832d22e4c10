"""Draw some pictures, train an autoencoder on them, and say where the previews are."""

import logging
from pathlib import Path

import numpy as np

from mptrain.cli.common import Parser
from mptrain.cli.flags import add_settings
from mptrain.cli.train import train_and_print
from mptrain.errors import InputError
from mptrain.runtime.files import write_whole
from mptrain.settings.config import gather_settings
from mptrain.training.output.folder import FILES

PICTURES, SIDE, SHAPES = 4000, 32, 3
DRAWINGS = "drawings.npy"


def draw_pictures(count: int) -> np.ndarray:
    """Discs, squares and diamonds of random colours on shaded backgrounds."""
    random = np.random.default_rng(0)

    def uniform(low: float, high: float, channels: int = 1) -> np.ndarray:
        return random.uniform(low, high, (count, 1, 1, channels)).astype(np.float32)

    down = np.linspace(0, 1, SIDE, dtype=np.float32)[:, None, None]
    across = down.swapaxes(0, 1)
    pictures = uniform(0, 0.4, 3) + down * uniform(0, 0.3, 3) + across * uniform(0, 0.3, 3)
    for shape in range(SHAPES):
        rise, run = abs(down - uniform(0.2, 0.8)), abs(across - uniform(0.2, 0.8))
        distance = (np.maximum(rise, run), np.hypot(rise, run), rise + run)[shape]
        cover = ((uniform(0.1, 0.25) - distance) * SIDE + 0.5).clip(0, 1)
        pictures += cover * (uniform(0, 1, 3) - pictures)
    return (pictures * 255).astype(np.uint8)


def main(arguments: list[str]) -> int:
    parser = Parser("demo", __doc__)
    parser.add_argument("--out", type=Path, default="mptrain-demo", metavar="DIR")
    add_settings(parser, ["workers"])
    flags = parser.read(arguments)
    drawings = flags.out / DRAWINGS
    if not drawings.exists() and any((flags.out / name).exists() for name in FILES):
        raise InputError(f"{flags.out} holds a run that is not a demo: give another --out")
    given = {key: getattr(flags, key) for key in ("out", "workers", "quiet", "print_json")}
    recipe = {"preset": "autoencoder", "batch_size": 8, "val_split": 0.05, "overwrite": True}
    settings = gather_settings(given | recipe | {"data": drawings})
    try:
        flags.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {flags.out}: {error.strerror}") from None
    with write_whole(drawings) as file:
        np.save(file, draw_pictures(PICTURES))
    status = train_and_print(settings)
    note = f"Each picture is beside its reconstruction in {flags.out / 'preview.png'}"
    if flags.print_json:
        logging.getLogger("mptrain").info(note)
    elif not status:
        print(f"\n{note}")
    return status
