#!/usr/bin/env python3
"""Times llmc beside llama.cpp and PyTorch on this host's CPU, after measuring its own limits.

Run it with the Python of tools/benchmarks/install-cpu-peers, or with any under --no-peers.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from cpu_rows.bench import Bench
from cpu_rows.quantized import QUANTIZED
from cpu_rows.races import RACES
from cpu_rows.ranks import RANKS
from cpu_rows.settings import SETTINGS
from cpu_rows.speculation import SPECULATION
from frame import format_row, record_rows

ROOT = Path(__file__).resolve().parents[2]
ROWS = RACES | QUANTIZED | SETTINGS | SPECULATION | RANKS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="record the rows here")
    parser.add_argument("--no-peers", action="store_true", help="time llmc alone")
    parser.add_argument("--threads", type=int, metavar="N", help="for all (default: as llmc)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="DIR")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; the least is 1")
    for package in () if options.no_peers else ("torch", "llama_cpp"):
        if not find_spec(package):
            parser.error(f"{package} is missing; run install-cpu-peers, or pass --no-peers")
    return options


def measure(bench: Bench, options: argparse.Namespace) -> None:
    machine = bench.machine
    print(
        f"{machine['device']}: reads {machine['read_bandwidth'] / 1e9:.1f} GB/s, "
        f"and multiplies at {machine['peak_flops_per_s'] / 1e9:,.0f} GFLOP/s",
        flush=True,
    )
    for name in options.rows or ROWS:
        for row in ROWS[name](bench, name):
            print(format_row(row), flush=True)
            if options.json:
                record_rows(options.json, [row])


def main() -> int:
    options = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            programs, peers = options.build / "bin", not options.no_peers
            measure(Bench(programs, Path(scratch), options.rounds, options.threads, peers), options)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
