"""Score a model on data: its error, its loss and the number of samples."""

from mptrain.cli.common import Parser, print_result
from mptrain.cli.flags import add_settings
from mptrain.data.load import load_like
from mptrain.data.preparation import Reading, parse_sides
from mptrain.errors import InputError
from mptrain.net.model import Model, read_model
from mptrain.train.predictor import Runner


def model_parser(command: str, description: str | None) -> Parser:
    """With the flags of every command that runs a model on data."""
    parser = Parser(command, description)
    parser.add_argument("model", metavar="MODEL", help="a model file, or a run folder")
    parser.add_argument("--data", metavar="PATH", required=True, help="in any of train's formats")
    parser.add_argument("--shape", metavar="HxWxC", help="never needed: checked against the model")
    parser.add_argument(
        "--crops", type=int, default=1, metavar="1|2|5|10", help="average over so many crops"
    )
    add_settings(parser, ["skip_bad", "workers", "cpus"])
    return parser


def open_model(path: str, shape: str | None) -> Model:
    model = read_model(path)
    known = model.preparation.shapes.get("x", ())
    if shape and parse_sides(shape, "HxWxC", "--shape") != known:
        raise InputError(f"--shape is {shape}, but the model takes {'x'.join(map(str, known))}")
    return model


def main(arguments: list[str]) -> int:
    parser = model_parser("eval", __doc__)
    add_settings(parser, ["labels"])
    parser.add_argument("--top-k", type=int, metavar="K", help="also the top-K error")
    parser.add_argument("--confusion", action="store_true", help="also the confusion table")
    flags = parser.read(arguments)
    runner = Runner(open_model(flags.model, flags.shape), flags.workers, flags.cpus)
    reading = Reading(labels=flags.labels, skip_bad=bool(flags.skip_bad))
    data = load_like(flags.data, runner.model.preparation, reading)
    report = runner.report(data, flags.crops, flags.top_k, flags.confusion)
    if flags.print_json or not flags.confusion:
        print_result(report, flags.print_json)
        return 0
    classes, counts = report.pop("classes"), report.pop("confusion")
    print_result(report, as_json=False)
    rows = [
        ["true \\ predicted", *classes],
        *([c, *r] for c, r in zip(classes, counts, strict=True)),
    ]
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(f"{cell!s:>{width}}" for cell, width in zip(row, widths, strict=True)))
    return 0
