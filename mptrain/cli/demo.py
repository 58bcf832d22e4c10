"""Draw some pictures, train an autoencoder on them, and say where the previews are."""

import argparse
import logging
from pathlib import Path

import numpy as np

from mptrain.api.settings import gather_settings
from mptrain.cli.common import Parser, print_result
from mptrain.cli.demo_workbook import SHEETS, is_demo_workbook, write_workbook
from mptrain.cli.flags import add_settings
from mptrain.cli.run_data import run_settings
from mptrain.cli.train import train_and_print
from mptrain.errors import InputError
from mptrain.runs.folder import RunFolder
from mptrain.runs.ownership import FILES, PREVIEWS, check_run_files
from mptrain.runtime.files import write_whole
from mptrain.runtime.guard import check_replaceable

PICTURES = 4000
SIDE = 32
DRAWINGS = "drawings.npy"


def draw_pictures(count: int) -> np.ndarray:
    """Discs, squares and diamonds of random colours on shaded backgrounds."""
    random = np.random.default_rng(0)

    def uniform(low: float, high: float, channels: int = 1) -> np.ndarray:
        return random.uniform(low, high, (count, 1, 1, channels)).astype(np.float32)

    down = np.linspace(0, 1, SIDE, dtype=np.float32)[:, None, None]
    across = down.swapaxes(0, 1)
    pictures = uniform(0, 0.4, 3) + down * uniform(0, 0.3, 3) + across * uniform(0, 0.3, 3)
    for norm in (np.maximum, np.hypot, np.add):  # A square, a disc and a diamond.
        rise = abs(down - uniform(0.2, 0.8))
        run = abs(across - uniform(0.2, 0.8))
        distance = norm(rise, run)
        cover = ((uniform(0.1, 0.25) - distance) * SIDE + 0.5).clip(0, 1)
        pictures += cover * (uniform(0, 1, 3) - pictures)
    return (pictures * 255).astype(np.uint8)


def _holds(path: Path, pictures: np.ndarray) -> bool:
    try:
        stored = np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        return False
    if not isinstance(stored, np.ndarray) or stored.shape != pictures.shape:
        return False
    # Another CPU may round a few pixels the other way.
    return stored.dtype == np.uint8 and np.allclose(stored[:16], pictures[:16], atol=1)


def _holds_other_run(folder: Path) -> bool:
    """Whether the folder has a run that was not trained on the drawings."""
    if not any((folder / name).exists() for name in FILES):
        return False
    return Path(run_settings(folder).data.data or "").name != DRAWINGS


def _write_workbook(flags: argparse.Namespace) -> int:
    path = flags.workbook
    if path.suffix.lower() != ".xlsx" or not path.parent.is_dir():
        raise InputError(f"--workbook must name an .xlsx file in a folder that exists, not {path}")
    check_replaceable("--workbook", [path], is_demo_workbook, flags.overwrite)
    write_workbook(path)
    print_result({"out": str(path), "sheets": ", ".join(SHEETS)}, flags.print_json)
    return 0


def main(arguments: list[str]) -> int:
    parser = Parser("demo", __doc__)
    parser.add_argument("--out", type=Path, default="mptrain-demo", metavar="DIR")
    add_settings(parser, ["workers"])
    parser.add_argument(
        "--workbook",
        type=Path,
        metavar="FILE.xlsx",
        help="only write the tutorial's table of flats",
    )
    parser.add_overwrite()
    flags = parser.read(arguments)
    if flags.workbook:
        return _write_workbook(flags)
    drawings = flags.out / DRAWINGS
    if not flags.overwrite and _holds_other_run(flags.out):
        raise InputError(
            f"{flags.out} holds a run that is not a demo: give another --out, or --overwrite"
        )
    given = {key: getattr(flags, key) for key in ("out", "workers", "quiet", "print_json")}
    fixed = {"preset": "autoencoder", "batch_size": 8, "val_split": 0.05, "overwrite": True}
    settings = gather_settings(given | fixed | {"data": drawings})
    pictures = draw_pictures(PICTURES)
    check_replaceable("--out", [drawings], lambda path: _holds(path, pictures), flags.overwrite)
    check_run_files(flags.out, PREVIEWS)
    RunFolder(settings)
    try:
        flags.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {flags.out}: {error.strerror}") from None
    with write_whole(drawings) as file:
        np.save(file, pictures)
    status = train_and_print(settings)
    note = f"Each picture is beside its reconstruction in {flags.out / 'preview.png'}"
    if flags.print_json:
        logging.getLogger("mptrain").info(note)
    elif not status:
        print(f"\n{note}")
    return status
