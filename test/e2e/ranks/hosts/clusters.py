"""The hosts `a` and `b`, under mpirun or under Slurm."""

from pathlib import Path

from harness import Word

from ranks.checks import MPIRUN
from ranks.hosts.boot import SHELL_PORT
from ranks.hosts.network import Host, Network, wait_until

# Like ssh, it crosses the network, so it tells mpirun nothing about a host that is cut off.
REMOTE_SHELL = f"""#!/bin/bash
exec 3<>"/dev/tcp/$1/{SHELL_PORT}"
echo "${{*:2}}" >&3
exec cat <&3
"""

SLURMD_TIMEOUT = 10
SLURM_CONF = f"""
ClusterName=llmc
SlurmctldHost=head
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
StateSaveLocation=/run
SlurmdSpoolDir=/run
TmpFS=/dev/shm
SlurmdTimeout={SLURMD_TIMEOUT}
SlurmdParameters=config_overrides
NodeName=a,b CPUs=2
PartitionName=all Nodes=a,b Default=YES
"""


class Cluster(Network):
    names: tuple[str, ...]
    front: Host  # Where the user types.

    def __init__(self, folder: Path) -> None:
        super().__init__(self.names, folder)

    def set_up(self) -> None:
        raise NotImplementedError

    def launcher(self, ranks_per_host: int, timeout: int) -> list[Word]:
        """What comes before llmc's own command. `timeout` is for LLMC_RANK_TIMEOUT."""
        raise NotImplementedError

    def ranks(self) -> list[str]:
        """The host of each that is alive."""
        return [each.split()[-1] for each in self.leftovers() if each.startswith("llmc-run ")]

    def leftovers(self) -> list[str]:
        """The processes of jobs, on all hosts."""
        return [
            f"{name} on {host.name}"
            for host in self.hosts.values()
            for name in host.processes().values()
            if name not in ("slurmd", "slurmctld", "slurmscriptd")
        ]


class Mpirun(Cluster):
    names = ("a", "b")

    def set_up(self) -> None:
        self.front = self.hosts["a"]
        # mpirun splits the agent's path at spaces, which the folder has.
        script = 'printf %s "$0" > /run/remote-shell && chmod +x /run/remote-shell'
        for host in self.hosts.values():
            host.run("sh", "-c", script, REMOTE_SHELL)

    def launcher(self, ranks_per_host: int, timeout: int) -> list[Word]:
        return [
            *(str(MPIRUN), "--allow-run-as-root", "--mca", "plm_rsh_agent", "/run/remote-shell"),
            *("-np", 2 * ranks_per_host, "--host", f"a:{ranks_per_host},b:{ranks_per_host}"),
            *("--bind-to", "none", "-x", f"LLMC_RANK_TIMEOUT={timeout}"),
        ]


class Slurm(Cluster):
    """The controller and the user are on a third host, so that either node can be lost."""

    names = ("head", "a", "b")

    def set_up(self) -> None:
        folder = self.folder
        self.front = self.hosts["head"]
        (folder / "slurm.conf").write_text(SLURM_CONF)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        for host in self.hosts.values():
            host.entry.append(f"SLURM_CONF={folder / 'slurm.conf'}")
            daemon = "slurmctld" if host is self.front else "slurmd"
            host.run(daemon, "-L", folder / f"{host.name}.log")
        states = ("sinfo", "--noheader", "--Node", "--format=%T")
        wait_until(lambda: self.front.run(*states).split() == ["idle"] * 2, "Slurm's nodes")

    def launcher(self, ranks_per_host: int, timeout: int) -> list[Word]:
        srun = ("srun", "--mpi=pmix", "--nodes", 2, "--ntasks-per-node", ranks_per_host)
        return ["env", f"LLMC_RANK_TIMEOUT={timeout}", *srun]
