"""The memory limit, from cgroup trees like those of schedulers and container runtimes."""

import os

import pytest

from trainers.memory import memory_limit

MB = 1 << 20
MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw,nsdelegate"
V1_UNLIMITED = 9223372036854771712

# The process's /proc/self/cgroup, its mount's root and type, the files in that mount, the limit.
LAYOUTS = {
    "slurm v2": (
        "0::/slurmstepd.scope/job_7/step_0/task_0",
        ("/", V2),
        {
            "slurmstepd.scope/job_7/step_0/task_0/memory.max": "max",
            "slurmstepd.scope/job_7/memory.max": 300 * MB,
            "slurmstepd.scope/job_7/memory.high": 200 * MB,
            "slurmstepd.scope/job_8/memory.max": MB,
        },
        200 * MB,
    ),
    "slurm v1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_1/job_7/step_0\n0::/",
        ("/", V1),
        {
            "memory.limit_in_bytes": V1_UNLIMITED,
            "slurm/uid_1/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED,
            "slurm/uid_1/job_7/memory.limit_in_bytes": 200 * MB,
            "other/memory.limit_in_bytes": MB,
        },
        200 * MB,
    ),
    "docker v2": ("0::/", ("/", V2), {"memory.max": 200 * MB}, 200 * MB),
    "docker v1": (
        "4:memory:/docker/abc",
        ("/docker/abc", V1),
        {"memory.limit_in_bytes": 200 * MB},
        200 * MB,
    ),
    "kubernetes v1, with a limit on the pod only": (
        "4:memory:/kubepods/pod1/abc",
        ("/kubepods/pod1/abc", V1),
        {
            "memory.limit_in_bytes": V1_UNLIMITED,
            "memory.stat": f"cache 0\nhierarchical_memory_limit {200 * MB}\nrss 0",
        },
        200 * MB,
    ),
    "another group's mount": ("0::/mine", ("/theirs", V2), {"memory.max": MB}, MACHINE),
    "no limit": ("0::/user.slice", ("/", V2), {"user.slice/memory.max": "max"}, MACHINE),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_lowest_limit_of_the_own_group_and_its_ancestors_counts(tmp_path, layout):
    groups, (root, system), files, expected = LAYOUTS[layout]
    (tmp_path / "cgroup").write_text(f"{groups}\n")
    (tmp_path / "mountinfo").write_text(
        "25 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
        f"36 25 0:32 {root} {tmp_path}/the\\040mount rw,nosuid shared:9 - {system}\n"
    )
    for name, content in files.items():
        (path := tmp_path / "the mount" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    assert memory_limit(tmp_path) == expected


def test_without_cgroups_the_machines_memory_counts(tmp_path):
    assert 0 < memory_limit() <= memory_limit(tmp_path) == MACHINE
