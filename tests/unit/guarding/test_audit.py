import torch

from pixward_lab.guarding.audit import ADAPTIVE_TITLE, _find_worst_attack


def create_results(counts):
    """`counts` maps each title to the numbers of flagged and of all successful examples."""
    return {title: {"flagged": torch.arange(total) < flagged} for title, (flagged, total) in counts.items()}


def test_worst_attack_is_oblivious_and_has_enough_examples():
    counts = {"failed": (0, 0), "rare": (0, 1), "weak": (8, 11), "strong": (60, 64), ADAPTIVE_TITLE: (0, 16)}
    assert _find_worst_attack(create_results(counts)) == "weak"
    assert _find_worst_attack(create_results({"failed": (0, 0), "rare": (0, 1)})) == "rare"
    assert _find_worst_attack(create_results({"failed": (0, 0)})) is None
