"""Hosts that are namespaces of this machine, on a switch that leads nowhere else.

They share its files, as over NFS. Each has its own name, processes, memory and network.
"""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from harness import Word

# Only keeps a broken job from hanging the test.
PATIENCE = 120
IS_ROOT = os.geteuid() == 0
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
ENVIRONMENT = {"PATH": PATH, "TMPDIR": "/dev/shm", "HOME": "/run"}
AS_ROOT = [] if IS_ROOT else ["--map-root-user"]
NEW_HOST = ["--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.05)


class Namespaces:
    """Those of a process, in which commands can be run."""

    def __init__(self, process: int, *kinds: str) -> None:
        self.process = process
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        self.entry = ["nsenter", f"--target={process}", *user, *kinds]

    def command(self, *words: Word) -> list[str]:
        return [*self.entry, *map(str, words)]

    def run(self, *words: Word) -> str:
        return subprocess.check_output(
            self.command(*words), env=ENVIRONMENT, text=True, timeout=PATIENCE
        )

    def configure(self, *lines: str) -> None:
        self.run("sh", "-ec", "\n".join(f"ip {line}" for line in lines))


class Host(Namespaces):
    def __init__(self, name: str, process: int, lifeline: IO[bytes], folder: Path) -> None:
        super().__init__(process, "--net", "--uts", "--ipc", "--pid", "--mount")
        self.entry += ["env", f"--chdir={folder}"]
        self.name = name
        self.lifeline = lifeline
        self.identity = os.readlink(f"/proc/{process}/ns/pid")

    def processes(self) -> dict[int, str]:
        """The names of those that are alive, but for the first, by this machine's numbers."""
        found = {}
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                # A zombie has no program.
                if os.readlink(path / "ns/pid") == self.identity and os.readlink(path / "exe"):
                    found[int(path.name)] = (path / "comm").read_text().strip()
        found.pop(self.process, None)
        return found

    def kill(self) -> None:
        """The kernel kills every process of a namespace whose first has ended."""
        self.lifeline.close()


class Network(contextlib.ExitStack):
    """Everything in it ends when it is closed, or when this process dies."""

    def __init__(self, names: Sequence[str], folder: Path) -> None:
        super().__init__()
        self.folder = folder
        addresses = {name: f"10.0.0.{number}" for number, name in enumerate(names, 1)}
        table = folder / "hosts"
        rows = (addresses | {"localhost": "127.0.0.1"}).items()
        table.write_text("".join(f"{address} {name}\n" for name, address in rows))
        with contextlib.ExitStack() as unless_made:
            unless_made.callback(self.close)
            holder, _ = self.hold(["unshare", *AS_ROOT, "--net", "sh", "-c", "echo; exec cat"])
            self.switch = Namespaces(holder, "--net")
            self.switch.configure("link add name switch up type bridge")
            self.hosts = {name: self.boot(name, addresses[name], table) for name in names}
            unless_made.pop_all()

    def hold(self, command: list[str]) -> tuple[int, IO[bytes]]:
        """Starts a process that prints a line once it is ready, and lasts as its input does."""
        pipe = subprocess.PIPE
        holder = self.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, env=ENVIRONMENT)
        )
        if not (holder.stdin and holder.stdout and holder.stdout.readline()):
            raise RuntimeError(f"{command} failed")
        return holder.pid, holder.stdin

    def boot(self, name: str, address: str, table: Path) -> Host:
        script = (sys.executable, "-IS", Path(__file__).with_name("boot.py"), name, table)
        parent, lifeline = self.hold(self.switch.command("unshare", *NEW_HOST, *script))
        first = int(subprocess.check_output(["pgrep", "--parent", str(parent)]))
        # Or the namespace's number could go to another, once the host is dead.
        self.callback(os.close, os.open(f"/proc/{first}/ns/pid", os.O_RDONLY))
        self.switch.configure(
            f"link add name to-{name} type veth peer name eth0 netns {first}",
            f"link set dev to-{name} master switch up",
        )
        host = Host(name, first, lifeline, self.folder)
        host.configure(f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
        return host

    def cut_off(self, name: str) -> None:
        """Its packets vanish, and no host sees a link go down."""
        self.switch.configure(f"link set dev to-{name} nomaster")

    def reconnect(self, name: str) -> None:
        self.switch.configure(f"link set dev to-{name} master switch")

    @contextlib.contextmanager
    def kept_apart(self, *names: str) -> Iterator[None]:
        """These lose each other's packets meanwhile, and still reach the other hosts."""
        ports = [f"link set dev to-{name} type bridge_slave isolated" for name in names]
        self.switch.configure(*(f"{port} on" for port in ports))
        yield
        self.switch.configure(*(f"{port} off" for port in ports))

    def bytes_sent_by(self, name: str) -> int:
        [port] = json.loads(self.switch.run("ip", "-json", "-stats", "link", "show", f"to-{name}"))
        return int(port["stats64"]["rx"]["bytes"])


@functools.cache
def obstacle() -> str:
    """Why this machine or user cannot make hosts, or nothing."""
    try:
        with tempfile.TemporaryDirectory() as folder, Network(["a"], Path(folder)) as network:
            network.hosts["a"].run("test", "-e", __file__)
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        return f"cannot make hosts from namespaces: {error}"
    return ""
