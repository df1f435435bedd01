"""The command line's grammar. A command's module is imported only when that command runs."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from shapesafe import __version__
from shapesafe.commands.terminal import COULD_NOT_RUN, INTERRUPTED, complain, tolerant_streams
from shapesafe.spec.errors import UnsupportedTorchError
from shapesafe.static.project.settings import UsageError

_HERE = ["."]
_EXIT_STATUS = "exit status: 0 no error, 1 errors found, 2 could not run"


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    with tolerant_streams():
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        try:
            status: int = import_module(f"shapesafe.commands.{arguments.command}").run(arguments)
        except (UsageError, UnsupportedTorchError) as error:
            return complain(str(error))
        except KeyboardInterrupt:
            print("shapesafe: interrupted", file=sys.stderr)
            return INTERRUPTED
        except Exception:  # left to Python, the status would be 1, which means "errors found"
            sys.excepthook(*sys.exc_info())
            complain("internal fault; please report the traceback above")
            return COULD_NOT_RUN
        return status


def _parse(words: list[str]) -> argparse.Namespace:
    """Keep what follows `check SCRIPT --` for the script. With no path before it, paths follow."""
    parser = _parser()
    if words[:1] == ["check"] and "--" in words:
        cut = words.index("--")
        arguments = parser.parse_args(words[:cut])
        rest = tuple(words[cut + 1 :])
        are_sources = rest and all(word.endswith((".py", ".ipynb")) for word in rest)
        if arguments.paths is not _HERE and not are_sources:
            arguments.script_arguments = rest
            return arguments
    return parser.parse_args(words)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shapesafe",
        description="Find PyTorch shape, dtype and device mistakes before training starts.",
        epilog=_EXIT_STATUS,
    )
    parser.add_argument("--version", action="version", version=f"shapesafe {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("run", "dry-run a training script from its first line to its last", _run),
        ("check", "check files, notebooks and folders without running them", _check),
        ("shapes", "print a file with the inferred type beside each line", _shapes),
        ("annotate", "write the shapes that a dry run sees as annotations", _annotate),
        ("lsp", "serve an editor, on standard input and output", _lsp),
        ("preflight", "run a model's training step on tensors that hold no data", _preflight),
    ):
        description = f"{summary.capitalize()}."
        add_arguments(
            commands.add_parser(name, help=summary, description=description, epilog=_EXIT_STATUS)
        )
    return parser


def _run(parser: argparse.ArgumentParser) -> None:
    parser.usage = "shapesafe run [OPTION]... (SCRIPT | NOTEBOOK | -m MODULE) [ARG]..."
    parser.allow_abbrev = False
    add = parser.add_argument
    add("script", nargs=argparse.REMAINDER, help="the script, and then its own arguments")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="what the script finds")
    add("--gpus", type=_positive, default=1, metavar="N", help="how many GPUs it sees; default: 1")
    add("--ranks", type=_positive, metavar="N", help="start it as torchrun would, with N processes")
    add("--gpu-model", metavar="NAME", help="the GPU that it must fit, as in T4 or A100-40GB")
    add("--gpu-memory", metavar="SIZE", help="each GPU's memory, as in 24GiB; default: no limit")
    add(
        "--time", type=float, metavar="SECONDS", help="the budget; default: 120, or 600 to annotate"
    )
    add("--scratch", metavar="DIR", help="keep what the script wrote, for a later run to find")
    add("--allow-network", action="store_true", help="let the script download")
    _reporting(parser)


def _annotate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--write", action="store_true", help="change the files; by default a diff is printed")
    add(
        "--only",
        action="append",
        default=[],
        metavar="PATH",
        help="annotate just this file or folder; may be repeated",
    )
    _run(parser)
    parser.set_defaults(time=600.0)  # for the script, and then for each function at other sizes
    parser.usage = "shapesafe annotate [OPTION]... (SCRIPT | -m MODULE) [ARG]..."


def _check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "shapesafe check [OPTION]... [PATH]... [-- SCRIPT'S ARGUMENTS]"
    parser.set_defaults(script_arguments=None)
    add("paths", nargs="*", default=_HERE, metavar="PATH", help="default: the current folder")
    _reporting(parser)
    add("--stats", action="store_true", help="say how many shapes are known, and what loses them")
    add(
        "--force-exclude",
        action="store_true",
        help="apply the `exclude` setting to the paths named here too",
    )
    _environment(parser)
    add("--jobs", "-j", type=_positive, metavar="N", help="processes to use on a large tree")
    cache = parser.add_mutually_exclusive_group().add_argument
    cache("--cache-dir", metavar="FOLDER", help="default: .shapesafe_cache beside pyproject.toml")
    cache("--no-cache", action="store_true", help="neither read nor write the cache")


def _shapes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a Python file or a notebook")
    _environment(parser)


def _lsp(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help=argparse.SUPPRESS)  # editors add it
    _environment(parser)


def _preflight(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "target",
        metavar="FILE_OR_MODULE:FACTORY",
        help="a function or class that builds the model with no arguments, as in model.py:build",
    )
    add(
        "--size",
        dest="sizes",
        type=_axis_size,
        action="append",
        default=[],
        metavar="AXIS=N",
        help="the size of a named axis, as in batch=8; may be repeated",
    )
    add("--loss", metavar="NAME", help="an annotated loss(model, *inputs) in the same file")
    add("--device", help="the device to train on, as in cuda; it need not be present")
    add("--autocast", metavar="DTYPE", help="run under autocast: bfloat16 or float16")
    add("--optimizer", metavar="NAME", help="also take a step of this optimizer, as in adamw")
    add("--gpu-memory", metavar="SIZE", help="the step must fit a GPU of this size, as in 24GiB")
    _reporting(parser)


def _reporting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument(
        "--output",
        choices=("text", "json", "github"),
        default="text",
        help="text (the default), one JSON object a line, or GitHub Actions annotations",
    )


def _environment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python-executable",
        metavar="PYTHON",
        help="read installed packages' source from this Python's environment",
    )


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _axis_size(text: str) -> tuple[str, int]:
    axis, equals, size = text.partition("=")
    if not equals or not axis.strip():
        raise argparse.ArgumentTypeError(f"expected AXIS=N, as in batch=8, got {text!r}")
    return axis.strip(), _positive(size)
