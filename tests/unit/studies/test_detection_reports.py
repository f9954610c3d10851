"""Reports of constructed results, whose correct values are known."""

import pytest
import torch
from support.reports import ReportTables

from pixward_lab.studies.detection import adaptive, views, white_box
from pixward_lab.studies.detection.results import DetectionResult
from pixward_lab.studies.report import Report
from pixward_lab.studies.study import StudySettings

BENIGN_SCORES = torch.linspace(-2, -1, 100)


def create_result(success, distances, scores):
    success, distances, scores = torch.tensor(success).bool(), torch.Tensor(distances), torch.Tensor(scores)
    benign_correct = torch.ones(100, dtype=torch.bool)
    return DetectionResult(
        success, distances, scores, torch.tensor(0.0), BENIGN_SCORES, benign_correct, BENIGN_SCORES
    )


@pytest.fixture
def write_tables(tmp_path):
    def write_and_read(study_module, results):
        report = Report("study", StudySettings("mnist", "cpu"), tmp_path)
        study_module.write_report(report, results)
        return ReportTables(report.save({}))

    return write_and_read


def test_table_2_compares_distances_on_the_same_images(write_tables):
    oblivious = create_result([1, 0, 1, 1, 1], [1, 50, 3, 50], [1, 1, 1, 1])
    without_margin = create_result([1, 1, 0, 1], [1.5, 70, 4.5], [1, -1, -1])
    with_margin = create_result([1, 0, 0, 1], [2, 6], [-1, -1])
    results = white_box.Results(
        {"DA": {20: white_box.AttackPair(oblivious, without_margin)}}, {20: with_margin}, {}
    )
    tables = write_tables(white_box, results)
    row = tables.get_row("Table 2", "20", "classifier")
    assert [row[key] for key in ("Success", "Detected", "Oblivious", "White-box", "Increase")] == [
        75,
        33.3,
        2,
        3,
        50,
    ]
    assert tables.get_row("Table 2", "20", "classifier and detector")["Increase"] == 100


def test_failed_detected_and_over_budget_attacks_count_as_stopped(write_tables):
    oblivious = create_result([1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1])
    attacked = create_result([0, 1, 1, 1], [0.5, 1.4, 2.6], [1, -1, -1])
    tables = write_tables(adaptive, {"κ = 0": {"oblivious": oblivious, "adaptive": attacked}})
    assert list(tables.get_row("Adaptive attacks stopped", "κ = 0").values()) == [100, 100, 75, 75, 50, 50]


def test_selected_guard_matches_the_papers_rate_and_has_the_largest_distance():
    def create_evaluation(scores, adaptive_distance):
        adaptive_result = create_result([1], [adaptive_distance], [-5])
        return views.Evaluation({0: create_result([1, 1], [1, 1], scores)}, adaptive_result)

    validation = {
        views.PAPER_DETECTOR: create_evaluation([1, 1], 9),
        "misses one": create_evaluation([1, -5], 8),
        "near": create_evaluation([1, 1], 2),
        "far": create_evaluation([1, 1], 3),
    }
    assert views.select_guard(validation) == "far"
