"""The CPU quota of this process's control group, which is how a container limits it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))  # of cgroup v2 and v1


def cpu_quota(root: Path = Path("/")) -> int | None:
    """The tightest quota of the group and its ancestors, rounded up to whole CPUs. None if none.

    OpenMP counts the host's CPUs, and that many threads would use up a small quota at once.
    """
    quotas = []
    for group in _groups(root):
        for names in _FILES:
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas, default=None)


def _groups(root: Path) -> Iterator[Path]:
    """The directories of the process's group and of each one above it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                yield from (
                    root / "sys/fs/cgroup" / controllers / p for p in (group, *group.parents)
                )
