"""The factories that configs name. A stage evaluates them against its own store and allowlist."""

from torch import nn

from pixward.errors import PixwardError
from pixward.serialization.example_sets import ExampleSet
from pixward_lab.stages.inputs import load_examples, load_network
from pixward_lab.tracking.store import RunStore


def network(run: str) -> nn.Module:
    """The network that a fit trained.

    Args:
        run: A run id, an exported directory, or a config name for its latest finished fit.
    """
    return load_network(RunStore.from_environment(), run)


def examples(run: str, name: str = "attack") -> ExampleSet:
    """An example set that a predict wrote.

    Args:
        run: A run id, the set's file, or a config name for its latest finished predict.
        name: The name of the callback that wrote it.
    """
    return load_examples(RunStore.from_environment(), run, name)


def provided_network(key: str) -> nn.Module:
    """A network that a command holds in memory and passes to its stages, so that no run names user code.

    Args:
        key: The network's digest.
    """
    raise PixwardError(f"Network {key} existed only while its parent command ran. Run that command again.")
