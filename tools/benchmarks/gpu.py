#!/usr/bin/env python3
"""Times llmc beside PyTorch on this host's GPU, after measuring the card's own limits.

It runs in a checkout, where it compiles the models, and in the archive of `tools/gpu-check pack`,
which holds them. The Python that runs it needs PyTorch, transformers and PEFT.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from frame import LLMC, format_row, record_rows
from gpu_rows.artifacts import PACKED_ARCHITECTURES, Artifacts
from gpu_rows.serving import SERVING
from gpu_rows.training import TRAINING
from gpu_rows.workload import Bench, Workload
from processes import FAILURES, Peer

ROOT = Path(__file__).resolve().parents[2]
PACKED = ROOT / "benchmark-artifacts"
WORKLOADS = {workload.name: workload for workload in (*SERVING, *TRAINING)}
REHEARSAL = "A rehearsal, with no GPU's figures"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: 3, or 1 for long rows")
    parser.add_argument("--json", type=Path, metavar="FILE", help="record the rows here")
    parser.add_argument("--no-peers", action="store_true", help="time llmc alone")
    parser.add_argument(
        "--arch", action="append", help="such as sm_90a; repeat it to compare (default: the GPU's)"
    )
    parser.add_argument(
        "--patience",
        type=float,
        metavar="SECONDS",
        help="give up on a peer's compile after this long, and on a measurement sooner",
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="small models, with the peers on the CPU"
    )
    default = ROOT if PACKED.exists() else ROOT / "build"
    parser.add_argument("--build", type=Path, default=default, metavar="DIR")
    parser.add_argument("--pack", type=Path, metavar="DIR", help="only compile, into DIR")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in WORKLOADS]:
        parser.error(f"there is no row {unknown[0]}")
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; the least is 1")
    options.device = "cpu" if options.rehearse else "cuda"
    return options


def choose_architectures(workload: Workload, options: argparse.Namespace) -> Sequence[str]:
    """The row's figure is the first one's. An empty name leaves the choice to the compiler."""
    if options.arch:
        return list(dict.fromkeys(options.arch))
    if options.pack or (PACKED.exists() and workload.compares_hopper):
        return PACKED_ARCHITECTURES
    return [PACKED_ARCHITECTURES[0] if PACKED.exists() else ""]


def find_contenders(
    workload: Workload, artifacts: Artifacts, options: argparse.Namespace
) -> dict[str, Path]:
    first, *others = choose_architectures(workload, options)
    names = {first: LLMC} | {each: f"{LLMC} for {each}" for each in others}
    return {name: artifacts.get(workload.artifact(), each) for each, name in names.items()}


def warm_peers(
    workloads: Sequence[Workload], options: argparse.Namespace, cleanup: ExitStack
) -> dict[str, Peer]:
    """They start together, since compiling takes them longer than being measured."""
    peers = {}
    for workload in workloads:
        if wanted := workload.peer():
            script, settings = wanted
            peer = Peer(script, settings | {"device": options.device})
            peers[workload.name] = cleanup.enter_context(closing(peer))
    for name in list(peers):
        try:
            peers[name].wait_until_warm(options.patience)
        except FAILURES as error:
            print(f"error: {name} goes without its peer: {error}", file=sys.stderr, flush=True)
            peers.pop(name).close()
    return peers


def measure_row(
    workload: Workload, bench: Bench, peer: Peer | None, options: argparse.Namespace
) -> bool:
    """Returns whether every sample was taken. Those that were are recorded either way."""
    row, faults = None, []
    try:
        for row in workload.measure(bench, peer):
            if options.rehearse:
                row = replace(row, title=REHEARSAL, hardware=REHEARSAL)
            if options.json:
                record_rows(options.json, [row])
    except FAILURES as error:
        faults.append(f"{'was cut short' if row else 'was not measured'}: {error}")
    if row:
        print(format_row(row), flush=True)
    faults += [f"goes without {reason}" for reason in bench.dropped]
    for fault in faults:
        print(f"error: {workload.name} {fault}", file=sys.stderr, flush=True)
    return not faults


def measure_limits(options: argparse.Namespace) -> dict[str, Any]:
    with closing(Peer("gpu_limits.py", {"device": options.device})) as gauge:
        gauge.wait_until_warm(options.patience)
        limits = gauge.measure(choose_patience(Workload.patience, options))
    print(
        f"{limits['hardware']} reads {limits['read_rate'] / 1e9:,.0f} GB/s, "
        f"and multiplies at {limits['matrix_rate'] / 1e12:,.0f} TFLOP/s in bf16",
        flush=True,
    )
    return limits


def choose_patience(on_gpu: float, options: argparse.Namespace) -> float | None:
    """For one measurement."""
    given: float | None = options.patience
    return given if given is None or options.rehearse else min(given, on_gpu)


def measure(
    workloads: Sequence[Workload], artifacts: Artifacts, options: argparse.Namespace
) -> bool:
    """Returns whether every row was measured in full."""
    contenders = [find_contenders(workload, artifacts, options) for workload in workloads]
    limits = measure_limits(options)
    complete, races = True, []
    # Every row gets a figure before any peer starts, since one may never get warm.
    for workload, paths in zip(workloads, contenders, strict=True):
        bench = Bench(
            llmc_run=options.build / "bin/llmc-run",
            artifacts=paths,
            rounds=options.rounds or (1 if options.rehearse else workload.usual_rounds),
            with_peers=not options.no_peers,
            device=options.device,
            patience=choose_patience(workload.patience, options),
            **limits,
        )
        if options.no_peers or not workload.peer():
            complete &= measure_row(workload, bench, None, options)
            continue
        alone = replace(bench, artifacts={LLMC: paths[LLMC]}, rounds=1)
        if measure_row(workload, alone, None, options):
            races.append((workload, bench))
        else:
            complete = False
    with ExitStack() as cleanup:
        peers = warm_peers([workload for workload, _ in races], options, cleanup)
        for workload, bench in races:
            complete &= measure_row(workload, bench, peers.get(workload.name), options)
    return complete and len(peers) == len(races)


def main() -> int:
    options = parse_arguments()
    workloads = [WORKLOADS[name] for name in options.rows or WORKLOADS]
    if options.rehearse:
        workloads = [workload.shrunk() for workload in workloads]
    compiler = options.build / "bin/llmc"
    try:
        if options.pack:
            artifacts = Artifacts(options.pack / PACKED.name, compiler)
            for workload in workloads:
                find_contenders(workload, artifacts, options)
            return 0
        if PACKED.exists():
            libraries = (os.environ.get("LD_LIBRARY_PATH"), str(ROOT / "lib"))
            os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
            return 0 if measure(workloads, Artifacts(PACKED), options) else 1
        with tempfile.TemporaryDirectory() as scratch:
            return 0 if measure(workloads, Artifacts(Path(scratch), compiler), options) else 1
    except FAILURES as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
