"""Imports run one way, and heavy packages load only where they are needed."""

import ast

import pytest

from tests.processes import ROOT, run_python

# A folder may import from itself and from the rows below its own; `net` also from `data`.
ROWS = [
    {"cli"},
    {"sweep", "estimators"},
    {"api"},
    {"tasks"},
    {"training", "plots", "online"},
    {"runs"},
    {"inference", "export"},
    {"engines"},
    {"settings"},
    {"net"},
    {"data"},
    {"kernels"},
    {"runtime"},
    {"errors", "version"},
]
DEPTH = {folder: depth for depth, row in enumerate(ROWS) for folder in row}


def imported_folders(source):
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{source} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, rest = f"{prefix}{alias.name}".partition(".")
                if package == "mptrain":
                    yield rest.partition(".")[0]


def test_imports_run_one_way():
    edges = {
        (source.relative_to(ROOT).parts[1], folder, source.name)
        for source in ROOT.glob("mptrain/*/**/*.py")
        for folder in imported_folders(source)
    }
    assert ("cli", "api", "train.py") in edges
    assert not [(a, b, name) for a, b, name in edges if a != b and DEPTH[a] >= DEPTH[b]]


HEAVY = {"numba", "jax", "duckdb", "matplotlib", "onnx", "mpi4py", "optuna", "dask", "tqdm", "PIL"}
HEAVY |= {"openpyxl", "sklearn"}


@pytest.mark.parametrize(
    ("command", "more"), [([], {"numpy", "llvmlite"}), (["train"], set()), (["online"], set())]
)
def test_help_loads_nothing_heavy(command, more):
    done = run_python("-X", "importtime", "-m", "mptrain", *command, "--help")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "mptrain.cli.main" in loaded
    assert not loaded & (HEAVY | more)


def test_training_on_arrays_loads_no_reader_of_tables():
    script = "import sys, mptrain.cli.train, mptrain.api.run; print(*sys.modules)"
    loaded = run_python("-c", script).stdout.split()
    assert "mptrain.data.load" in loaded and "mptrain.data.tables.parsing.cells" not in loaded
