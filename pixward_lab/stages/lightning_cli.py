"""The LightningCLI of all stages. It parses in its constructor, and instantiates only once a run is open."""

import json
import logging
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import Callback
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, TQDMProgressBar
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger

from datamodules.loaders import disable_sampler_padding
from lightning_modules import NetworkModule
from pixward.serialization.migrations import migrate_specs
from pixward_lab.stages.checkpoints import LastCheckpoint
from pixward_lab.stages.config_errors import translate_config_errors
from pixward_lab.stages.config_files import Config
from pixward_lab.stages.launcher import InterruptOnSigterm
from pixward_lab.stages.layering import apply_layer
from pixward_lab.stages.progress import EpochPrinter

_TRAINER_DEFAULTS = {
    "devices": 1,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 20,
}
_LOGGERS_WITH_REQUIRED_DIRECTORY = ("CSVLogger", "TensorBoardLogger")


class StageCLI(LightningCLI):
    def __init__(self, config: Config, printing_flags: Sequence[str] = ()) -> None:
        _silence_lightning()
        config = _add_logger_directory(_add_optimizer_class(config))
        super().__init__(
            NetworkModule,
            subclass_mode_model=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={"exit_on_error": False, "allow_abbrev": False, "prog": "pixward"},
            args=[f"--config={json.dumps(config, default=str)}", *printing_flags],
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None, help="A Lightning checkpoint to resume from.")

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        assert isinstance(args, list)
        with translate_config_errors():
            self.config = parser.parse_args(args)
        self.config.pop("config")

    def instantiate_classes(self) -> None:
        """Deferred to `instantiate_stage`: a stage that has already finished needs no objects."""

    def get_settings(self) -> Config:
        """The complete config, including defaults."""
        settings: Config = json.loads(self.parser.dump(self.config, format="json", skip_unset=False))
        return migrate_specs(settings)

    def instantiate_stage(
        self,
        settings: Config,
        factories: Mapping[str, Callable[..., Any]],
        logger: Logger,
        root_directory: Path,
        is_fit: bool,
    ) -> None:
        """Instantiate `model`, `datamodule` and `trainer`. `factories` overrides class paths."""
        with translate_config_errors():
            self.config = self.parser.parse_object(settings)
            self._set_seed()  # other stages may have run since parsing
            self.config_init = self.parser.instantiate(_call_factories(self.config, factories))
            self.model, self.datamodule = self.config_init.model, self.config_init.get("data")
            trainer = self.config_init.trainer
            callbacks = [*_select_instances(trainer.callbacks, Callback), InterruptOnSigterm()]
            if is_fit and trainer.enable_checkpointing is not False:
                callbacks.append(LastCheckpoint())
            has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
            if not has_bar and trainer.enable_progress_bar is not False:
                has_bar = bool(trainer.enable_progress_bar) or sys.stderr.isatty()
                callbacks.append(
                    TQDMProgressBar(refresh_rate=10 if is_fit else 1) if has_bar else EpochPrinter()
                )
            self.trainer = self.instantiate_trainer(
                logger=[logger, *_select_instances(trainer.logger, Logger)],  # type: ignore[type-abstract]
                callbacks=callbacks,
                enable_progress_bar=has_bar,
                enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
                default_root_dir=trainer.default_root_dir or root_directory,
            )
        if self.datamodule is not None:
            disable_sampler_padding(self.datamodule)


def _call_factories(config: Any, factories: Mapping[str, Callable[..., Any]]) -> Any:
    """Replace each node whose class_path is in `factories` by the result of that factory."""
    match config:
        case Namespace(class_path=class_path, init_args=arguments) if class_path in factories:
            return factories[class_path](**vars(arguments))
        case Namespace():
            return Namespace(
                **{key: _call_factories(value, factories) for key, value in vars(config).items()}
            )
        case list():
            return [_call_factories(item, factories) for item in config]
    return config


def _silence_lightning() -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    # Frozen modules, loaders without workers and resuming into an existing directory are all intended.
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", "Checkpoint directory .* exists and is not empty")
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning 2.6 uses a deprecated torch class
    warnings.filterwarnings("ignore", "(?s).*(Changing class_path|JsonargparseDeprecation)")  # subclass mode


def _add_optimizer_class(config: Config) -> Config:
    """Let `--model.optimizer.lr` refer to the default optimizer."""
    match config:
        case {"model": {"init_args": {"optimizer": dict(arguments)}}} if "class_path" not in arguments:
            return apply_layer(config, {"model.optimizer": {"class_path": "torch.optim.Adam"} | arguments})
    return config


def _add_logger_directory(config: Config) -> Config:
    """Let `--trainer.logger CSVLogger` write to ./lightning_logs, as Lightning's default logger does."""
    match config:
        case {"trainer": {"logger": {"init_args": {"save_dir": _}}}}:
            return config
        case {"trainer": {"logger": str(name) | {"class_path": str(name)}}} if name.endswith(
            _LOGGERS_WITH_REQUIRED_DIRECTORY
        ):
            return apply_layer(config, {"trainer.logger.save_dir": "."})
    return config


def _select_instances[T](value: object, base_class: type[T]) -> list[T]:
    """A Trainer argument may be one instance, a list, None or a bool."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, base_class)]
