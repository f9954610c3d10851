import os

import pytest

from pixward.runtime import cpu


@pytest.mark.parametrize(
    ("quota", "expected"), [("max 100000", 64), ("150000 100000", 2), ("50000 100000", 1)]
)
def test_cpu_count_respects_container_quota(quota, expected, tmp_path, monkeypatch):
    (quota_file := tmp_path / "cpu.max").write_text(f"{quota}\n")
    monkeypatch.setattr(cpu, "_CGROUP_QUOTA_FILE", quota_file)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert cpu.get_cpu_count() == expected
