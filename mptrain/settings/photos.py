"""What a folder of photos, a backbone or a task on photos implies for the other settings."""

import os
from pathlib import Path
from typing import Any

from mptrain.data.images.classes import split_folders
from mptrain.errors import InputError
from mptrain.settings.schema import flag

# The share of good photos that is held out, to set the threshold of an anomaly detector.
ANOMALY_VAL_SPLIT = 0.1


def with_photo_settings(values: dict[str, Any]) -> dict[str, Any]:
    values = _with_split_folders(values)
    task = values.get("task")
    _check(values)
    if values.get("backbone") or task == "segment":
        # Reading a photo takes no time beside these networks, and memory stays flat.
        values.setdefault("stream", True)
    if task == "anomaly" and "val" not in values:
        values.setdefault("val_split", ANOMALY_VAL_SPLIT)
    return values


def _with_split_folders(values: dict[str, Any]) -> dict[str, Any]:
    """Subfolders such as train, val and test stand for --data, --val and --test."""
    folders = split_folders(Path(values["data"])) if "data" in values else {}
    if not folders:
        return values
    targets = split_folders(Path(values["targets"])) if "targets" in values else {}
    implied: dict[str, Any] = {}
    for key, folder in folders.items():
        if key != "data" and (key in values or (key == "val" and "val_split" in values)):
            continue
        prefix = "" if key == "data" else f"{key}_"
        implied[key] = os.fspath(folder)
        if "targets" in values:
            implied[f"{prefix}targets"] = os.fspath(targets.get(key, values["targets"]))
        if "labels" in values:
            implied[f"{prefix}labels"] = values["labels"]
    return implied | values | {key: implied[key] for key in ("data", "targets") if key in implied}


def _check(values: dict[str, Any]) -> None:
    task = values.get("task")
    backbone = values.get("backbone")
    if not backbone and (values.get("finetune") or task == "anomaly"):
        what = "--finetune" if values.get("finetune") else "--task anomaly"
        raise InputError(f"{what} needs --backbone, such as timm/resnet18.a1_in1k")
    if backbone and (task == "autoencode" or values.get("degrade")):
        raise InputError("--backbone is for classes, numbers, masks and anomalies, not for images")
    if backbone and values.get("normalize", "standard") != "standard":
        raise InputError("--normalize does not apply: a backbone scales its input as it learnt to")
    for key in ("restart_above", "restart_margin"):
        if backbone and key in values:
            raise InputError(f"{flag(key)} would discard the weights of --backbone")
    if values.get("loss") and task in ("multilabel", "segment", "anomaly"):
        raise InputError(f"--loss does not apply to the task {task}")
    if "false_alarms" in values and task != "anomaly":
        raise InputError("--false-alarms needs --task anomaly")
    if task != "anomaly":
        return
    for key in ("finetune", "augment", "init_from", "labels", "targets", "mpi", "blocks"):
        if values.get(key):
            raise InputError(f"{flag(key)} does not apply: --task anomaly trains no weights")
    if values.setdefault("epochs", 1.0) != 1:
        raise InputError("--epochs does not apply: --task anomaly trains no weights")
    if values.get("val_split") == 0:
        raise InputError("--task anomaly sets its threshold on held-out photos: give --val-split")
