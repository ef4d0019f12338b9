"""How much memory this process may use, and how much of /dev/shm training needs."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# The size usually advised for containers that run NCCL. We have not measured what it takes.
_NCCL_BYTES = 1 << 30
# By the type of the cgroup file system: version 1, then 2. Above `memory.high` a job is throttled.
_LIMIT_FILES = {"cgroup": ("memory.limit_in_bytes",), "cgroup2": ("memory.max", "memory.high")}


def shared_memory_needed(workers: int, on_gpu: bool) -> int:
    """The bytes of /dev/shm that a node needs for this many of one trial's workers.

    Loaders need none, and nor does gloo. NCCL passes data through it between a node's GPUs.
    """
    return _NCCL_BYTES if on_gpu and workers > 1 else 0


def memory_limit(process: Path = Path("/proc/self")) -> int:
    """The machine's memory in bytes, or less if the process's cgroup or one above it says so.

    Slurm sets a limit on the job, Kubernetes on the pod and its containers, and Docker on the
    container.
    """
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for kind, folder in _cgroups(process):
        texts = [_text(folder / name).strip() for name in _LIMIT_FILES[kind]]
        # Version 1 also reports the limits of the groups that a container cannot see.
        texts += re.findall(r"hierarchical_memory_limit (\d+)", _text(folder / "memory.stat"))
        limits += [int(text) for text in texts if text.isdecimal()]
    return min(limits)


def _cgroups(process: Path) -> Iterator[tuple[str, Path]]:
    """The folders of the process's memory cgroup and of its ancestors, as far as they show."""
    own = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(process / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        if kind not in own or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        # A container's mount starts at its own group, and not at the root of the hierarchy.
        root, folder = map(_unescaped, mount.split(" ")[3:5])
        if own[kind].is_relative_to(root):
            below = own[kind].relative_to(root)
            yield from ((kind, Path(folder, each)) for each in (below, *below.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
