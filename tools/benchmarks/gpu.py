#!/usr/bin/env python3
"""Times llmc beside PyTorch on this host's GPU, after measuring the card's own limits.

It runs in a checkout, where it compiles the models, and in the archive of `tools/gpu-check pack`,
which holds them. The Python that runs it needs PyTorch, transformers and PEFT.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from frame import format_row, record_rows
from gpu_rows.serving import SERVING
from gpu_rows.training import TRAINING
from gpu_rows.workload import Artifact, Bench, Workload
from processes import Peer

ROOT = Path(__file__).resolve().parents[2]
PACKED = ROOT / "benchmark-artifacts"
WORKLOADS = {workload.name: workload for workload in (*SERVING, *TRAINING)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="record the rows here")
    parser.add_argument("--no-peers", action="store_true", help="time llmc alone")
    parser.add_argument("--arch", help="to compile for, such as sm_90a (default: the GPU's)")
    default = ROOT if PACKED.exists() else ROOT / "build"
    parser.add_argument("--build", type=Path, default=default, metavar="DIR")
    parser.add_argument(
        "--pack", type=Path, metavar="DIR", help="only compile the models for sm_90, into DIR"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in WORKLOADS]:
        parser.error(f"there is no row {unknown[0]}")
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; the least is 1")
    if options.arch and PACKED.exists():
        parser.error("--arch needs a checkout: this archive's models are already compiled")
    return options


def place_artifacts(workloads: Sequence[Workload], folder: Path) -> dict[Artifact, Path]:
    return {each: folder / f"{each.name}.llmc" for row in workloads for each in row.artifacts}


def compile_artifacts(paths: Mapping[Artifact, Path], build: Path, *flags: str) -> None:
    for artifact, path in paths.items():
        print(f"compiling {artifact.name}", file=sys.stderr, flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        words = (artifact.preset, "-o", str(path), "--target", "cuda", *flags, *artifact.flags)
        subprocess.run(
            [build / "bin/llmc", "compile", *words], check=True, stdout=subprocess.DEVNULL
        )


def warm_peers(workloads: Sequence[Workload], cleanup: ExitStack) -> dict[str, Peer]:
    """A peer that fails has printed why, and its row goes without it."""
    peers = {
        workload.name: cleanup.enter_context(closing(peer))
        for workload in workloads
        if (peer := workload.start_peer())
    }
    for name in list(peers):
        try:
            peers[name].wait_until_warm()
        except subprocess.CalledProcessError:
            print(f"warning: the peer of {name} failed", file=sys.stderr)
            del peers[name]
    return peers


def measure(
    workloads: Sequence[Workload], paths: Mapping[Artifact, Path], options: argparse.Namespace
) -> bool:
    """Returns whether every row was measured."""
    complete = True
    with ExitStack() as cleanup:
        gauge = cleanup.enter_context(closing(Peer("gpu_limits.py", {})))
        peers = {} if options.no_peers else warm_peers(workloads, cleanup)
        gauge.wait_until_warm()
        llmc_run = options.build / "bin/llmc-run"
        bench = Bench(llmc_run, paths, options.rounds, not options.no_peers, **gauge.measure())
        print(
            f"{bench.hardware} reads {bench.read_rate / 1e9:,.0f} GB/s, "
            f"and multiplies at {bench.matrix_rate / 1e12:,.0f} TFLOP/s in bf16"
        )
        for workload in workloads:
            try:
                row = workload.measure(bench, peers.get(workload.name))
            except subprocess.CalledProcessError as error:
                print(f"{workload.name}: not measured: {error}", flush=True)
                complete = False
                continue
            print(format_row(row), flush=True)
            if options.json:
                record_rows(options.json, [row])
    return complete


def main() -> int:
    options = parse_arguments()
    workloads = [WORKLOADS[name] for name in options.rows or WORKLOADS]
    try:
        if options.pack:
            paths = place_artifacts(workloads, options.pack / PACKED.name)
            compile_artifacts(paths, options.build, "--arch", options.arch or "sm_90")
            return 0
        with tempfile.TemporaryDirectory() as scratch:
            paths = place_artifacts(workloads, PACKED if PACKED.exists() else Path(scratch))
            if PACKED.exists():
                libraries = (os.environ.get("LD_LIBRARY_PATH"), str(ROOT / "lib"))
                os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
            else:
                flags = ("--arch", options.arch) if options.arch else ()
                compile_artifacts(paths, options.build, *flags)
            return 0 if measure(workloads, paths, options) else 1
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
