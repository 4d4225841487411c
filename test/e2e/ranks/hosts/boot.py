"""The first process of a host, in its new namespaces: `boot.py NAME HOSTS_FILE`.

It stands in for init and sshd. When its standard input closes it ends, and the host with it.
"""

import os
import select
import signal
import socket
import subprocess
import sys

SHELL_PORT = 514
# Some kernels put these, unconnected, into every new network namespace.
TUNNELS = ("tunl", "sit", "gre", "erspan", "ip6", "ip_vti")


def main(name: str, hosts_file: str) -> None:
    if os.getpid() != 1 or any(
        not link.startswith(("lo", *TUNNELS)) for _, link in socket.if_nameindex()
    ):
        sys.exit("boot.py would take over this machine: it needs namespaces of its own")
    socket.sethostname(name)
    subprocess.run(["mount", "-n", "--bind", hosts_file, "/etc/hosts"], check=True)
    # Hosts share no memory and no local sockets, and Slurm must not reach the machine's cgroups.
    for folder in filter(os.path.isdir, ("/dev/shm", "/run", "/sys/fs/cgroup")):
        subprocess.run(["mount", "-n", "-t", "tmpfs", "none", folder], check=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Reaps orphans.
    shell = socket.create_server(("", SHELL_PORT))
    print(flush=True)
    while sys.stdin not in select.select([sys.stdin, shell], [], [])[0]:
        with shell.accept()[0] as peer:
            subprocess.Popen(
                ["sh", "-c", 'read -r command && eval "$command"'],
                stdin=peer.fileno(),
                stdout=peer.fileno(),
                stderr=peer.fileno(),
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_DFL),
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
