"""Argument parsing. Each command names a function that is imported only when it runs."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from gan_utils import __version__


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of 1 or more, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"needs a number of seconds above 0, not {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gan-utils", description="The GAN Autograd Clinic.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, target: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(target=f"gan_utils.{target}")
        return sub

    sub = command("lab", "workshop.lab:lab_command", "Copy the lessons and open JupyterLab.")
    sub.epilog = "Options that are not listed here go to Jupyter, as in --port=8890."
    sub.add_argument("folder", metavar="DIR", nargs="?", type=Path, help="default: my-lessons")
    sub.add_argument("--copy-only", action="store_true", help="do not start Jupyter")
    sub.add_argument("--fresh", metavar="LESSON", help="get a lesson afresh; the old copy is kept")
    sub.add_argument(
        "--edition",
        choices=["self-study", "learner", "solved"],
        default="self-study",
        help="solutions folded (self-study, the default), removed (learner) or filled in (solved)",
    )
    sub.set_defaults(jupyter_args=[])

    command("doctor", "workshop.doctor:doctor_command", "Check this installation.")

    sub = command(
        "diagnose", "diagnosis.commands:diagnose_command", "Run a script and name its faulty line."
    )
    sub.epilog = "Exit status: 1 with findings, 0 with none, 2 when it could not tell."
    sub.add_argument("--steps", metavar="N", type=_count, help="stop after N optimizer steps")
    sub.add_argument("--json", metavar="FILE", dest="json_file", type=Path, help="write JSON too")
    # One list, so that argparse leaves the script's own arguments alone, even a "--".
    sub.add_argument("script_and_args", metavar="SCRIPT [ARGS...]", nargs=argparse.REMAINDER)

    sub = command("explain", "diagnosis.commands:explain_command", "Explain an error message.")
    sub.add_argument("text", metavar="TEXT", nargs="?", help="default: standard input")

    sub = command("train", "commands:train_command", "Train the WGAN-GP on MNIST.")
    sub.add_argument("--out", metavar="DIR", type=Path, required=True, help="folder for the run")
    budget = sub.add_mutually_exclusive_group()
    budget.add_argument("--seconds", metavar="S", type=_seconds, help="training time (default: 60)")
    budget.add_argument("--steps", metavar="N", type=_count, help="number of generator steps")
    sub.add_argument("--seed", metavar="K", type=int, help="default: 0")
    sub.add_argument("--device", metavar="D", help="cpu, cuda or mps (default: the best present)")
    sub.add_argument("--data", metavar="FOLDER", type=Path, help="MNIST's IDX files")
    sub.add_argument("--resume", action="store_true", help="carry on the run in DIR")

    sub = command("sample", "commands:sample_command", "Draw digits from a generator.")
    sub.add_argument("folder", metavar="DIR", nargs="?", type=Path, help="default: pretrained")
    sub.add_argument("--count", metavar="N", type=_count, default=64, help="default: 64")
    sub.add_argument("--out", metavar="FILE", type=Path, required=True, help=".png or .npy")
    sub.add_argument("--seed", metavar="K", type=int, default=0, help="default: 0")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    known, unknown = parser.parse_known_args(argv)
    options = vars(known)
    if "jupyter_args" in options:
        options["jupyter_args"] = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return resolve_name(options.pop("target"))(**options)
