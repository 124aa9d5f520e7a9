"""The options of `doctor`, as a magic and as a command."""

from jupyter_gpushare.model.config.parser import Parser


def add_doctor_options(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="as a JSON document")
    parser.add_argument(
        "--verify", action="store_true", help="also run checked matrix products on each GPU (a few seconds)"
    )
    parser.add_argument(
        "--no-frameworks",
        dest="frameworks",
        action="store_false",
        help="skip PyTorch, TensorFlow, JAX and CuPy, which are slow to import",
    )
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="a library or program to check against these GPUs"
    )
