"""Write a model as ONNX. The graph takes the arrays that predict takes, and gives what it gives."""

from pathlib import Path

from mptrain.api.models import read_any_model
from mptrain.api.tasks import task_of_model
from mptrain.cli.common import Parser, print_result
from mptrain.cli.outputs import check_inputs_kept, check_out
from mptrain.errors import InputError, import_extra
from mptrain.runtime.files import write_whole

# An ONNX file begins with its IR version, in two bytes, and then the producer's name.
PRODUCER = b"\x12\x07mptrain"


def _is_exported(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(2 + len(PRODUCER))[2:] == PRODUCER


def main(arguments: list[str]) -> int:
    parser = Parser("export", __doc__)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file, or a run folder")
    parser.add_argument("--out", type=Path, metavar="FILE.onnx", required=True)
    parser.add_argument("--layer", metavar="NAME", help="give this layer's values instead")
    parser.add_argument(
        "--dtype",
        choices=("uint8", "float32", "float64"),
        help="of the input; by default uint8 if the model was trained on bytes, else float32",
    )
    parser.add_argument(
        "--raw-columns",
        action="store_true",
        help="take each of a table's columns by name, as numbers (float64) or strings",
    )
    parser.add_overwrite()
    flags = parser.read(arguments)
    out = flags.out
    check_inputs_kept(flags, [("--out", out)])
    if out.suffix.lower() != ".onnx" or out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out must name an .onnx file in a folder that exists, not {out}")
    check_out(flags, _is_exported)
    import_extra("onnx", "onnx")
    from mptrain.export.onnx_model import describe, to_onnx

    model = read_any_model(flags.model)
    task_of_model(model).check_use("export")
    exported = to_onnx(model, flags.layer, flags.dtype, flags.raw_columns)
    with write_whole(out) as file:
        file.write(exported.SerializeToString())
    inputs = describe(exported.graph.input)
    output = describe(exported.graph.output)
    print_result({"out": str(out), "input": inputs, "output": output}, flags.print_json)
    return 0
