"""Imports run one way and form no cycle, and heavy packages load only where they are needed."""

import ast
import graphlib

import pytest

from tests.processes import ROOT, run_python

# A folder may import from itself and from the rows below its own; `net` also from `data`.
ROWS = [
    {"cli"},
    {"report", "service"},
    {"sweep", "estimators", "audit"},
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


def imported_names(source):
    """The dotted name of all that a file imports, also within functions or only for types."""
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{source} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def imported_folders(source):
    return [name.split(".")[1] for name in imported_names(source) if name.startswith("mptrain.")]


def check_no_cycle(root):
    """Raises CycleError, which lists the modules of one."""
    sources = {}
    for source in root.glob("mptrain/**/*.py"):
        module = ".".join(source.relative_to(root).with_suffix("").parts)
        sources[module.removesuffix(".__init__")] = source
    modules = graphlib.TopologicalSorter()
    for module, source in sources.items():
        for name in imported_names(source):
            modules.add(module, name if name in sources else name.rpartition(".")[0])
    modules.prepare()


@pytest.mark.slow
def test_no_modules_import_each_other():
    check_no_cycle(ROOT)


def test_a_cycle_through_a_local_import_is_found(tmp_path):
    (tmp_path / "mptrain").mkdir()
    (tmp_path / "mptrain/one.py").write_text("from mptrain.other import load")
    (tmp_path / "mptrain/other.py").write_text("def load():\n    from mptrain import one")
    with pytest.raises(graphlib.CycleError):
        check_no_cycle(tmp_path)


def test_imports_run_one_way():
    edges = {
        (source.relative_to(ROOT).parts[1], folder, source.name)
        for source in ROOT.glob("mptrain/*/**/*.py")
        for folder in imported_folders(source)
    }
    assert ("cli", "api", "train.py") in edges
    assert not [(a, b, name) for a, b, name in edges if a != b and DEPTH[a] >= DEPTH[b]]


HEAVY = {"numba", "jax", "duckdb", "matplotlib", "onnx", "mpi4py", "optuna", "dask", "tqdm", "PIL"}
HEAVY |= {"openpyxl", "sklearn", "aiohttp"}


@pytest.mark.parametrize(
    ("command", "more"),
    [([], {"numpy", "llvmlite"}), (["train"], set()), (["online"], {"numpy", "llvmlite"})],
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
