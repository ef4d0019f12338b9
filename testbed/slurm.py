"""A real Slurm cluster, with its own munge key, on separate hosts on this machine."""

import secrets
import shutil
import subprocess
from pathlib import Path

from testbed.hosts import TEMPORARY, Hosts
from testbed.processes import wait_until

_NODES = ("one", "two")
_SETTINGS = """
ClusterName=drill
SlurmctldHost={first}
SlurmUser=root
AuthType=auth/munge
# A requeued job waits until its credential has expired.
AuthInfo=socket={temporary}/munge.socket,cred_expire=20
StateSaveLocation={temporary}/state
SlurmdSpoolDir={temporary}/spool
SlurmctldPidFile={temporary}/slurmctld.pid
SlurmdPidFile={temporary}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
MailProg=/bin/true
ReturnToService=2
NodeName={nodes} CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


def has_slurm() -> bool:
    return all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged")))


class SlurmCluster(Hosts):
    """Two nodes of one CPU. The first also runs the controller."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, _NODES, own_name_is_loopback=False)
        self._env["SLURM_CONF"] = str(folder / "slurm.conf")

    def slurm(self, *command: object) -> str:
        return self.run(_NODES[0], *command)

    def _set_up(self) -> None:
        super()._set_up()
        settings = _SETTINGS.format(first=_NODES[0], nodes=",".join(_NODES), temporary=TEMPORARY)
        (self.folder / "slurm.conf").write_text(settings)
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (key := self.folder / "munge.key").write_bytes(secrets.token_bytes(64))
        key.chmod(0o600)
        files = [
            f"--{name}={TEMPORARY}/munge.{name}" for name in ("socket", "pid-file", "seed-file")
        ]
        for node in _NODES:
            self._start(self.on(node, "munged", "-F", "--force", f"--key-file={key}", *files))
            wait_until(lambda: self._has_munge(node), 30)  # noqa: B023
        self._start(self.on(_NODES[0], "slurmctld", "-D"))
        for node in _NODES:
            self._start(self.on(node, "slurmd", "-D"))
        wait_until(lambda: self.slurm("sinfo", "-h", "-N", "-o", "%t").split() == ["idle"] * 2, 90)

    def _has_munge(self, node: str) -> bool:
        return (
            subprocess.run(self.on(node, "test", "-S", f"{TEMPORARY}/munge.socket")).returncode == 0
        )
