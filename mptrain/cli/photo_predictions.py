"""What `predict` writes for the tasks on photos: verdicts and heat maps, masks, sets of labels."""

import argparse
import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from mptrain.api.predictor import predict
from mptrain.cli.common import print_result
from mptrain.cli.image_writer import ImageWriter, check_image_outputs
from mptrain.cli.writers import Columns, print_columns, write_csv
from mptrain.data.images.output import write_image
from mptrain.data.preprocessing import ReadOptions, unpacked
from mptrain.errors import InputError
from mptrain.inference.anomaly import HEAT_MAP, heat_map, levels_of
from mptrain.inference.maps import each_photo
from mptrain.inference.multilabel import chosen_labels
from mptrain.inference.segmentation import class_strips, coding_of
from mptrain.inference.session import InferenceSession

log = logging.getLogger("mptrain")


def has_photo_form(task: str, flags: argparse.Namespace, form: str) -> bool:
    """A layer's values and arrays are written as for any other model."""
    return task in ("anomaly", "multilabel", "segment") and not flags.layer and form != "npy"


def write_photo_predictions(
    session: InferenceSession, flags: argparse.Namespace, read_options: ReadOptions, form: str
) -> int:
    task = session.model.preprocessing.task
    unused = {"--crops": flags.crops != 1, "--full-size": flags.full_size, "--id": flags.id}
    unused["--error-maps"] = flags.error_maps and task != "anomaly"
    if given := [flag for flag, value in unused.items() if value]:
        raise InputError(f"{given[0]} does not apply to the task {task}")
    if flags.threshold is not None and math.isnan(flags.threshold):
        raise InputError("--threshold takes a number")
    if task == "segment":
        if form != "images":
            raise InputError("this network makes masks: give --out FOLDER, or --out FILE.npy")
        count = _write_masks(session, flags, read_options)
    else:
        rows = (_verdicts if task == "anomaly" else _label_sets)(session, flags, read_options)
        # Whatever is refused is refused before anything is written.
        rows = itertools.chain([next(rows)], rows)
        if not flags.out:
            print_columns(rows, flags.print_json)
            return 0
        count = write_csv(flags.out, rows)
    log.info(f"wrote {count:,} prediction{'' if count == 1 else 's'} to {flags.out}")
    if flags.print_json:
        print_result({"samples": count, "out": str(flags.out)}, as_json=True)
    return 0


def _verdicts(
    session: InferenceSession, flags: argparse.Namespace, read_options: ReadOptions
) -> Iterator[Columns]:
    model = session.model
    threshold = levels_of(model).threshold if flags.threshold is None else flags.threshold
    check_image_outputs(flags, None)
    writer = ImageWriter(flags.error_maps) if flags.error_maps else None
    log.info(f"a photo is an anomaly if its score is above {threshold:.6g}")
    layers = [model.graph.output, HEAT_MAP]
    with closing(each_photo(session, flags.data, read_options, layers)) as photos:
        for photo in photos:
            if writer:
                writer.write_strips(
                    [photo.name], [heat_map(photo, model, threshold)], photo.size[0]
                )
            score = photo.maps[0].ravel()
            verdict = "anomaly" if score.item() > threshold else "good"
            yield [("file", [photo.name]), ("score", score), ("prediction", [verdict])]


def _label_sets(
    session: InferenceSession, flags: argparse.Namespace, read_options: ReadOptions
) -> Iterator[Columns]:
    labels = session.model.preprocessing.label_names
    with closing(predict(session, flags.data, read_options)) as batches:
        for batch in batches:
            chosen = chosen_labels(batch.outputs, flags.threshold)
            columns: Columns = [("file", batch.names)] if batch.names else []
            columns.append(
                ("prediction", [";".join(itertools.compress(labels, row)) for row in chosen])
            )
            columns += zip(
                (f"probability_{label}" for label in labels), batch.outputs.T, strict=True
            )
            yield columns


def _write_masks(
    session: InferenceSession, flags: argparse.Namespace, read_options: ReadOptions
) -> int:
    """In the values of the training masks, and with their colours as a palette if they had any."""
    coding = coding_of(session.model, flags.threshold)
    if flags.out.suffix.lower() in (".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".gif"):
        raise InputError(f"--out {flags.out} would not keep a mask's values: name a .png file")
    check_image_outputs(flags, flags.out)
    writer = ImageWriter(flags.out)
    values = np.array([0, *coding.values[1:]], np.uint8)
    palette = None
    if coding.kind != "grey":
        palette = np.zeros((values.max() + 1, 3), np.uint8)
        palette[values] = unpacked(coding.colours)
    elif coding.values[0]:
        # The training masks had another background, which changes places with 0.
        values[1:][values[1:] == 0] = coding.values[0]
    count = 0
    layers = [session.model.graph.output]
    with closing(each_photo(session, flags.data, read_options, layers)) as photos:
        for photo in photos:
            path = writer.next_path(photo.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            strips = (values[own, np.newaxis] for _, own in class_strips(photo, flags.threshold))
            write_image(path, strips, photo.size[0], palette)
            count += 1
    return count
