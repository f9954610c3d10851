import pytest

from pixward_lab.tracking.credentials import redact_credentials


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://user:p@ss/word@db/runs failed", "postgresql://***@db/runs failed"),
        ("https://token@tracker:5000", "https://***@tracker:5000"),
        ("mysql://db/runs?password=secret&ssl=1", "mysql://db/runs?password=***&ssl=1"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
    ],
)
def test_credentials_are_masked(text, expected):
    assert redact_credentials(text) == expected
