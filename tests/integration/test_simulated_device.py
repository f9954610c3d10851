"""Device placement and host synchronization without a GPU. test_cuda.py runs on a real one."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pytest
from support import simulated_device
from support.digit_files import SMALL_FIT, write_classes

from attacks import Adaptive, Informed
from datamodules import Digits


@pytest.fixture(scope="module")
def call_on_device(workspace):
    with ProcessPoolExecutor(1, get_context("spawn"), simulated_device.register_device) as executor:
        yield lambda function, *arguments: executor.submit(function, *arguments).result()


def test_device_rejects_a_cpu_operand(call_on_device):
    assert call_on_device(simulated_device.add_ones, simulated_device.DEVICE) == [2, 2]
    with pytest.raises(RuntimeError, match="on the device and on the CPU"):
        call_on_device(simulated_device.add_ones, "cpu")


def test_commands_create_tensors_on_the_device(call_on_device):
    write_classes("digits", Digits(train_limit=700).train_dataloader())
    write_classes("held_out", Digits(test_limit=200).test_dataloader())
    for command in [
        f"fit --config robust/directory {SMALL_FIT}",
        "export robust/directory --out model",
        "calibrate --model model --data held_out --out guard --budget quick",
        "audit --guard guard --data digits --budget quick",
        "evaluate --guard guard --data digits --epsilon 1 --limit 10",
        "demo --budget quick",
    ]:
        exit_status, operation_count = call_on_device(simulated_device.run_command, command)
        assert exit_status == 0, command
        assert operation_count > 100 or command.startswith("export")


def test_guard_synchronizes_only_to_validate_input_and_output_and_to_hash_pixels(call_on_device, digits):
    assert call_on_device(simulated_device.count_operations, None, digits[0])["synchronizations"] == 3


@pytest.mark.parametrize(
    ("attack", "expected"),
    [
        (Informed(1.0, steps=4, full_suite=False), 0),
        (Adaptive(steps=4, max_refinements=0, retries=0), 1),  # Its views are seeded by the pixels.
    ],
    ids=["Informed", "Adaptive"],
)
def test_synchronizations_per_step_through_a_detector(attack, expected, call_on_device, digits):
    short_counts, long_counts = (
        call_on_device(simulated_device.count_operations, replace(attack, steps=steps), digits[0][:2])
        for steps in (4, 6)
    )
    assert long_counts["operations"] > short_counts["operations"] + 500
    assert long_counts["synchronizations"] - short_counts["synchronizations"] == 2 * expected
