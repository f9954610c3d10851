"""The server's limits."""

from dataclasses import dataclass, field

from pixward.errors import validate_range
from pixward.runtime.cpu import get_cpu_count

MEBIBYTE = 2**20


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    worker_count: int = field(default_factory=get_cpu_count)
    queue_size: int = 32  # requests that wait while every worker is busy
    timeout: float = 60  # seconds, for each of: receiving the body, a worker's task, the guard
    memory_limit_mib: int = 4096  # what a worker can allocate beyond its loaded modules
    max_upload_mib: int = 64
    max_pixels: int = 175_000_000  # in one frame
    return_scores: bool = False
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        validate_range("--workers", self.worker_count, 1)
        validate_range("--queue-size", self.queue_size, 0)
        validate_range("--timeout", self.timeout, 0, 86_400, exclusive=True)
        validate_range("--worker-memory", self.memory_limit_mib, 64, 2**30, hint="The unit is MiB.")
        validate_range("--max-upload", self.max_upload_mib, 1, hint="The unit is MiB.")
        validate_range("--max-pixels", self.max_pixels, 1)

    @property
    def capacity(self) -> int:
        """The number of requests that can be in progress or queued."""
        return self.worker_count + self.queue_size

    @property
    def max_upload_bytes(self) -> int:
        return self.max_upload_mib * MEBIBYTE
