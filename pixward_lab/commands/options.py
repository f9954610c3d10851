"""Derive a subcommand's arguments from its function's signature and docstring.

Keyword-only parameters become options, and the others positional arguments. `*overrides` receives the
arguments that the subcommand does not declare.
"""

import argparse
import inspect
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin


class Option:
    """`Annotated` metadata: the flags, if not the parameter's name, and arguments for `add_argument`."""

    def __init__(self, *flags: str, **settings: Any) -> None:
        self.flags, self.settings = flags, settings


class _AppendFlag(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), f"{option_string}={values}"])


def parse_fraction(text: str) -> float:
    """A decimal number, or a quotient such as 8/255."""
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError) as error:
        raise argparse.ArgumentTypeError(f"expected a number such as 0.03 or 8/255, got {text!r}") from error


Budget = Annotated[Literal["quick", "cpu", "paper"], Option(help="quick is a smoke test; paper needs a GPU")]
Seed = Annotated[int, Option(help="the random seed")]
Experiment = Annotated[str, Option(metavar="NAME", help="the MLflow experiment")]
RunName = Annotated[str | None, Option(metavar="NAME", help="the MLflow run's name")]
InputPaths = Annotated[list[Path], Option(metavar="PATH", help="files and directories")]
OutputDirectory = Annotated[Path, Option("--out", metavar="DIR", help="the output directory")]
JsonFlag = Annotated[bool, Option("--json", help="print JSON, one object per line")]
TrainerFlags = Annotated[
    Sequence[str],
    Option(
        "--trainer.devices",
        "--trainer.strategy",
        "--trainer.accelerator",
        action=_AppendFlag,
        metavar="VALUE",
        help="Lightning's settings, applied to every stage",
    ),
]
MODEL_OPTION = Option(
    metavar="MODEL",
    help="timm:NAME, torchvision:NAME, hf:NAME_OR_DIR, FILE.py:FUNCTION, an exported directory or a run id",
)
Weights = Annotated[Path | None, Option(metavar="FILE", help="a fine-tuned checkpoint for --model")]
GUARD_OPTION = Option(metavar="NAME_OR_DIR", help="a shipped guard's name, or a directory")


def add_subcommand(subparsers: Any, function: Callable[..., int | None]) -> None:
    description = inspect.getdoc(function) or ""
    parser = subparsers.add_parser(
        function.__name__, help=description.partition("\n")[0], description=description
    )
    parser.set_defaults(function=function)
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            parser.allow_abbrev = False  # an override must not be taken for a prefix of an option
            parser.epilog = "Overrides may follow, such as --trainer.max_epochs 3. --print_config shows all."
        else:
            _add_argument(parser, parameter)


def _add_argument(parser: argparse.ArgumentParser, parameter: inspect.Parameter) -> None:
    value_type, option = get_args(parameter.annotation)
    is_required = parameter.default is parameter.empty
    settings: dict[str, Any] = {} if is_required else {"default": parameter.default}
    if isinstance(value_type, UnionType):
        [value_type] = set(get_args(value_type)) - {NoneType}
    if get_origin(value_type) in {list, Sequence}:
        [value_type] = get_args(value_type)
        if "action" not in option.settings:
            settings["nargs"] = "+" if is_required or parameter.kind is parameter.KEYWORD_ONLY else "*"
    if get_origin(value_type) is Literal:
        settings["choices"] = get_args(value_type)
    else:
        settings |= {"action": "store_true"} if value_type is bool else {"type": value_type}
    settings |= option.settings
    if (default := settings.get("default")) and "default:" not in settings["help"]:
        settings["help"] += f" (default: {' '.join(map(str, default)) if 'nargs' in settings else default})"

    if parameter.kind is parameter.KEYWORD_ONLY:
        flags = option.flags or [f"--{parameter.name.replace('_', '-')}"]
        parser.add_argument(*flags, dest=parameter.name, required=is_required, **settings)
    else:
        parser.add_argument(parameter.name, **settings)
