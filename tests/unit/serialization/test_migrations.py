import pytest

from pixward.serialization.migrations import migrate_class_path, migrate_state_dict


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("pixward.networks.classifier.CNN", "pixward.networks.CNN"),
        ("pixward.networks.normalised.Normalised", "pixward.networks.Normalized"),
        ("pixward.hiding.Nothing", "pixward.hiding.NullHider"),
        ("attacks.callbacks.evasion.EvaluateAttack", "attacks.callbacks.EvaluateAttack"),
        ("attacks.users_module.Unexported", "attacks.users_module.Unexported"),
        ("mine.Net", "mine.Net"),
    ],
)
def test_class_path_becomes_canonical(stored, expected):
    assert migrate_class_path(stored) == expected


def test_renamed_submodule_keeps_its_weights():
    assert migrate_state_dict({"hazards.0.weight": 1, "network.hazards.weight": 2}) == {
        "distortions.0.weight": 1,
        "network.hazards.weight": 2,
    }
