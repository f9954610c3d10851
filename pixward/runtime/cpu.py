"""The CPU capacity of this process."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")  # "QUOTA PERIOD", or "max PERIOD" without a quota


def get_cpu_count() -> int:
    """Usable cores, given the affinity mask and a container's CPU quota."""
    count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, _CGROUP_QUOTA_FILE.read_text().split())
        count = min(count, math.ceil(quota / period))
    return count
