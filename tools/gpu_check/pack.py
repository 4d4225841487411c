"""Gathers what the checks need into one archive."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpu_check.host import LLMC_RUN
from gpu_check.model import MANIFEST, Artifact, CannotCheck, Check

MAX_ARCHIVE_BYTES = 60_000_000
# Every host has these, and its CUDA libraries may need its own newer versions of them.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


def output_of(*words: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise CannotCheck(f"{' '.join(map(str, words))} failed:\n{done.stderr.strip()}")
    return done.stdout


def copy_programs(paths: Iterable[str], build: Path, stage: Path) -> None:
    """Takes along the shared libraries that they load."""
    (stage / "lib").mkdir()
    for path in paths:
        (stage / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(build / path, stage / path)
        for name, library in re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", build / path)):
            if not SYSTEM_LIBRARIES.match(name):
                shutil.copy(library, stage / "lib" / name)


def compile_artifacts(artifacts: Sequence[Artifact], llmc: Path, root: Path, stage: Path) -> None:
    # One at a time: the compiler uses every core itself.
    for number, artifact in enumerate(artifacts, start=1):
        print(f"[{number}/{len(artifacts)}] {artifact.path}", file=sys.stderr, flush=True)
        output = stage / artifact.path
        output.parent.mkdir(exist_ok=True)
        target = ("--target", "cuda", "--arch", f"sm_{artifact.capability}")
        output_of(
            llmc, "compile", artifact.source, "-o", output, *target, *artifact.flags, cwd=root
        )


def add_benchmark(rows: Sequence[str], root: Path, build: Path, stage: Path) -> None:
    print("the benchmark's models", file=sys.stderr, flush=True)
    folder = "tools/benchmarks"
    shutil.copytree(root / folder, stage / folder, ignore=shutil.ignore_patterns("__pycache__"))
    output_of(sys.executable, root / folder / "gpu.py", *rows, "--build", build, "--pack", stage)


def describe_sources(root: Path) -> str:
    try:
        return output_of("git", "describe", "--always", "--dirty", cwd=root).strip()
    except (CannotCheck, OSError):
        return "an unknown commit"


def write_archive(stage: Path, archive: Path) -> None:
    """A failure leaves an earlier archive as it was."""
    partial = archive.with_name(archive.name + ".partial")
    try:
        with tarfile.open(partial, "w:xz") as tar:
            tar.add(stage, arcname="gpu-check")
        if (size := partial.stat().st_size) > MAX_ARCHIVE_BYTES:
            raise CannotCheck(
                f"{archive} would have {size} bytes; the limit is {MAX_ARCHIVE_BYTES}"
            )
        partial.replace(archive)
    finally:
        partial.unlink(missing_ok=True)


def pack(
    checks: Sequence[Check], root: Path, build: Path, archive: Path, benchmark: Sequence[str] | None
) -> None:
    """`benchmark` names the rows of tools/benchmarks/gpu.py to take along; empty is all."""
    programs = sorted({LLMC_RUN, *(path for check in checks for path in check.built_files)})
    folders = {"tools/gpu_check", *(path for check in checks for path in check.source_folders)}
    artifacts = list(dict.fromkeys(each for check in checks for each in check.artifacts))
    for path in [*programs, *(["bin/llmc"] if artifacts else [])]:
        if not (build / path).exists():
            raise CannotCheck(f"{build / path} is missing: build llmc and its tests first")
    archive.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch) / "gpu-check"
        for folder in folders:
            shutil.copytree(
                root / folder, stage / folder, ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy(root / "tools/gpu-check", stage / "tools")
        copy_programs(programs, build, stage)
        compile_artifacts(artifacts, build / "bin/llmc", root, stage)
        if benchmark is not None:
            add_benchmark(benchmark, root, build, stage)
        manifest = {"commit": describe_sources(root), "checks": [check.name for check in checks]}
        (stage / MANIFEST).write_text(json.dumps(manifest, indent=1))
        write_archive(stage, archive)
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB")
