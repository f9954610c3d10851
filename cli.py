"""pixward: detect adversarial images and destroy payloads hidden in images."""

import argparse
import inspect
import sys
from collections.abc import Sequence
from functools import partial

import pixward
from pixward_lab.commands.audit import audit
from pixward_lab.commands.calibrate import calibrate
from pixward_lab.commands.configs import configs
from pixward_lab.commands.demo import demo
from pixward_lab.commands.detect import detect
from pixward_lab.commands.evaluate import evaluate
from pixward_lab.commands.export import export
from pixward_lab.commands.options import add_subcommand
from pixward_lab.commands.reproduce import reproduce
from pixward_lab.commands.sanitize import sanitize
from pixward_lab.commands.serve import serve
from pixward_lab.commands.stage import fit, predict, test, validate
from pixward_lab.commands.ui import ui
from pixward_lab.process import configure_process, run_with_exit_status

SUBCOMMANDS = (
    sanitize,
    evaluate,
    calibrate,
    detect,
    serve,
    audit,
    fit,
    validate,
    test,
    predict,
    configs,
    export,
    reproduce,
    demo,
    ui,
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pixward", description=__doc__)
    parser.add_argument("--version", action="version", version=f"pixward {pixward.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="SUBCOMMAND")
    for function in SUBCOMMANDS:
        add_subcommand(subparsers, function)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    namespace, overrides = parser.parse_known_args(arguments)
    options = vars(namespace)
    function = options.pop("function")
    if overrides and not inspect.getfullargspec(function).varargs:
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    configure_process()
    exit_status = run_with_exit_status(partial(function, *overrides, **options))
    if options.get("budget") == "quick" and exit_status == 0:
        print("--budget quick is a smoke test: its figures and networks mean nothing.", file=sys.stderr)
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
