"""tools/setup, with stand-ins for the package tools."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SETUP = Path(__file__).resolve().parents[3] / "tools/setup"

# apt-get fails once with each line of the file that is named after its action.
STAND_INS = {
    "dpkg-query": "[[ $* == *ccache ]] || echo installed",
    "apt-cache": "echo clang-22",
    "sudo": 'exec "$@"',
    "sleep": "",
    "apt-get": """
        [[ " $* " == *" update "* ]] && action=update || action=install
        echo $action >>"$STATE/calls"
        [[ -s $STATE/$action ]] || exit 0
        head -n 1 "$STATE/$action" >&2
        sed -i 1d "$STATE/$action"
        exit 100""",
}


def held(lock: str) -> str:
    return f"E: Could not get lock {lock}. It is held by process 7 (apt-get)\n"


class Setup(unittest.TestCase):
    def run_setup(self, update: str, install: str) -> tuple[int, str, list[str]]:
        """Gives the exit code, the messages and apt's actions."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name, script in STAND_INS.items():
            (folder / name).write_text(f"#!/bin/bash\n{script}\n")
            (folder / name).chmod(0o755)
        (folder / "update").write_text(update)
        (folder / "install").write_text(install)
        done = subprocess.run(
            [SETUP, "--no-linters"],
            env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "STATE": str(folder)},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        return done.returncode, done.stderr, (folder / "calls").read_text().split()

    def test_it_waits_for_each_lock(self) -> None:
        locks = ("/var/lib/apt/lists/lock", "/var/lib/dpkg/lock", "/var/cache/apt/archives/lock")
        code, said, calls = self.run_setup(held(locks[0]) * 2, held(locks[1]) + held(locks[2]))
        self.assertEqual((code, calls), (0, ["update"] * 3 + ["install"] * 3))
        self.assertEqual([said.count(f"Waiting for apt's lock {lock}") for lock in locks], [1] * 3)
        self.assertNotIn("network", said)

    def test_other_failures_are_not_retried(self) -> None:
        code, said, calls = self.run_setup("E: Failed to fetch a\n", "E: Failed to fetch b\n")
        self.assertEqual((code, calls), (1, ["update", "install"]))
        self.assertRegex(said, "Failed to fetch b\nerror: cannot install ccache; check the network")
