"""Write a model as ONNX. The graph takes the arrays that predict takes, and gives what it gives."""

from pathlib import Path

from mptrain.cli.common import Parser, print_result
from mptrain.errors import InputError, import_extra
from mptrain.net.model import read_model
from mptrain.runs.ownership import model_files
from mptrain.runtime.files import write_whole
from mptrain.runtime.guard import check_outputs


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
    flags = parser.read(arguments)
    out = flags.out
    check_outputs(model_files(flags.model), [("--out", out)])
    if out.suffix.lower() != ".onnx" or out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out must name an .onnx file in a folder that exists, not {out}")
    import_extra("onnx", "onnx")
    from mptrain.export.onnx_model import describe, to_onnx

    exported = to_onnx(read_model(flags.model), flags.layer, flags.dtype, flags.raw_columns)
    with write_whole(out) as file:
        file.write(exported.SerializeToString())
    inputs = describe(exported.graph.input)
    output = describe(exported.graph.output)
    print_result({"out": str(out), "input": inputs, "output": output}, flags.print_json)
    return 0
