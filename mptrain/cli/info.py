"""Describe a model; or without one, this machine and the presets."""

import os
from pathlib import Path
from typing import Any

from mptrain.api.models import is_online_model
from mptrain.api.tasks import task_of_model
from mptrain.cli.common import Parser, print_result
from mptrain.errors import InputError
from mptrain.net.description import layer_table
from mptrain.net.graph import encode_layers
from mptrain.net.layers.base import Shape
from mptrain.net.model import Model, read_model
from mptrain.runtime import target
from mptrain.runtime.cpus import usable_cores, usable_memory
from mptrain.runtime.files import cache_folder
from mptrain.settings.config import presets
from mptrain.version import VERSION


def _machine(as_json: bool) -> None:
    facts: dict[str, Any] = {
        "version": VERSION,
        "cpu": target.CPU_NAME,
        "vector_bits": 32 * target.LANES,
        "cores": usable_cores(),
        "free_memory_bytes": usable_memory(),
        "cache": str(cache_folder()),
    }
    print_result(facts | {"presets": presets()} if as_json else facts, as_json)
    if not as_json:
        print("\npresets:")
        print_result({f"  {name}": summary for name, summary in presets().items()}, as_json)


def _is_resumable(path: str, model: Model) -> bool:
    """Whether there is a checkpoint. A run folder stands for its best model, which is none."""
    if not os.path.isdir(path):
        return model.checkpoint is not None
    try:
        return read_model(Path(path, "last.safetensors")).checkpoint is not None
    except InputError:
        return False


def _model(path: str, as_json: bool) -> None:
    model = read_model(path)
    graph = model.graph
    preprocessing = model.preprocessing
    task = task_of_model(model)
    facts: dict[str, Any] = {
        "task": preprocessing.task if as_json else task.describe(preprocessing),
        "backbone": model.backbone and model.backbone.name,
        "backbone_licence": model.backbone and (model.backbone.licence or "unknown"),
        "threshold": None,
        **task.facts(model),
        "input": ", ".join(
            str(Shape(*preprocessing.shapes[a])) for a in model.arrays_for(graph.output)
        ),
        "output": str(graph.shapes[graph.output]),
        "columns": [column.name for column in preprocessing.table.columns]
        if preprocessing.table
        else None,
        "classes": list(model.classes or preprocessing.label_names) or None,
        "parameters": sum(tensor.size for tensor in graph.tensors.values() if tensor.is_parameter),
        "resumable": _is_resumable(path, model),
    }
    print_result(facts | {"layers": encode_layers(graph.layers)} if as_json else facts, as_json)
    if not as_json:
        print(f"\n{layer_table(graph)}")


def main(arguments: list[str]) -> int:
    parser = Parser("info", __doc__)
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a model file, or a run folder")
    flags = parser.read(arguments)
    if flags.model is None:
        _machine(flags.print_json)
    elif is_online_model(flags.model):
        from mptrain.tasks.online import facts, loading  # Loads the learner.

        print_result(
            facts.facts(loading.read_sparse(flags.model), flags.print_json), flags.print_json
        )
    else:
        _model(flags.model, flags.print_json)
    return 0
