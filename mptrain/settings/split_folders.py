"""What the subfolders of a data set, such as train and test, imply for the settings."""

import os
from pathlib import Path
from typing import Any

from mptrain.data.images.classes import split_folders


def with_split_folders(values: dict[str, Any]) -> dict[str, Any]:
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
