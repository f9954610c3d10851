"""The studies of `pixward reproduce`.

Each is a module with two functions. `run_stages` runs its stages and returns their results, and
`write_report` turns those results into tables and figures without running anything.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from pixward_lab.studies.detection import (
    adaptive,
    oblivious,
    other_attacks,
    rotation,
    training_size,
    views,
    white_box,
)
from pixward_lab.studies.sanitization import frontier, latent_detection, latent_size, poisoning, sanitize


class StudyDefinition(NamedTuple):
    module: ModuleType
    datasets: Sequence[str] = ("mnist", "cifar10")


STUDIES = {
    "rotation": StudyDefinition(rotation),
    "oblivious": StudyDefinition(oblivious),
    "training-size": StudyDefinition(training_size, ["cifar10"]),
    "white-box": StudyDefinition(white_box),
    "other-attacks": StudyDefinition(other_attacks, ["mnist"]),
    "adaptive": StudyDefinition(adaptive),
    "views": StudyDefinition(views),
    "sanitize": StudyDefinition(sanitize),
    "latent-size": StudyDefinition(latent_size, ["mnist"]),
    "latent-detection": StudyDefinition(latent_detection, ["mnist"]),
    "poisoning": StudyDefinition(poisoning, ["mnist"]),
    "frontier": StudyDefinition(frontier, ["cifar10"]),
}
