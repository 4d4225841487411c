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
from gpu_check.model import CPU, MANIFEST, Artifact, CannotCheck, Check

# A way to a GPU's host may take only this much, for the archive and the checkout together.
MOST_BYTES = 64 << 20
TAR_BYTES_PER_FILE = 1024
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


def compile_artifact(artifact: Artifact, llmc: Path, root: Path, stage: Path) -> None:
    output = stage / artifact.path
    output.parent.mkdir(exist_ok=True)
    target = "cpu" if artifact.architecture == CPU else "cuda"
    flags = ("--target", target, "--arch", artifact.architecture, *artifact.flags)
    with tempfile.TemporaryDirectory() as scratch:
        source = artifact.source
        if not isinstance(source, str):
            config = Path(scratch) / f"{artifact.name}.json"
            config.write_text(json.dumps(source))
            source = str(config)
        # From the archive's own copy, so that a draft model finds its weights on any host.
        folder = stage if (stage / source).is_dir() else root
        output_of(llmc, "compile", source, "-o", output, *flags, cwd=folder)


def add_benchmark(words: Sequence[str], root: Path, build: Path, stage: Path) -> None:
    print("the benchmark's models", file=sys.stderr, flush=True)
    folder = "tools/benchmarks"
    shutil.copytree(root / folder, stage / folder, ignore=shutil.ignore_patterns("__pycache__"))
    output_of(sys.executable, root / folder / "gpu.py", *words, "--build", build, "--pack", stage)


def measure_checkout(root: Path) -> int:
    """The bytes of what git tracks or would track, and none outside a repository."""
    try:
        names = output_of("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=root)
    except (CannotCheck, OSError):
        return 0
    files = (root / name for name in names.split("\0"))
    return sum(file.stat().st_size + TAR_BYTES_PER_FILE for file in files if file.is_file())


def describe_sources(root: Path) -> str:
    try:
        return output_of("git", "describe", "--always", "--dirty", cwd=root).strip()
    except (CannotCheck, OSError):
        return "an unknown commit"


def write_archive(stage: Path, archive: Path, checkout_bytes: int) -> None:
    """A failure leaves an earlier archive as it was."""
    partial = archive.with_name(archive.name + ".partial")
    try:
        with tarfile.open(partial, "w:xz") as tar:
            tar.add(stage, arcname="gpu-check")
        if (size := partial.stat().st_size) + checkout_bytes >= MOST_BYTES:
            raise CannotCheck(
                f"{archive} would have {size} bytes and the checkout has {checkout_bytes}, "
                f"but together they must stay under {MOST_BYTES}: pack fewer parts"
            )
        partial.replace(archive)
    finally:
        partial.unlink(missing_ok=True)


def pack(
    checks: Sequence[Check],
    more_rows: Sequence[str],
    rehearsal: bool,
    root: Path,
    build: Path,
    archive: Path,
) -> None:
    """`more_rows` are rows of tools/benchmarks/gpu.py to take along, beside those of the checks."""
    rows = [*(row for check in checks for row in check.benchmark_rows), *more_rows]
    programs = sorted({LLMC_RUN, *(path for check in checks for path in check.built_files)})
    folders = {"tools/gpu_check", *(path for check in checks for path in check.source_folders)}
    artifacts = {each.path: each for check in checks for each in check.artifacts}
    for path in [*programs, *(["bin/llmc"] if artifacts or rows else [])]:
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
        if rows:
            add_benchmark([*rows, *["--rehearse"] * rehearsal], root, build, stage)
        # One at a time: the compiler uses every core itself.
        for number, artifact in enumerate(artifacts.values(), start=1):
            print(f"[{number}/{len(artifacts)}] {artifact.path}", file=sys.stderr, flush=True)
            compile_artifact(artifact, build / "bin/llmc", root, stage)
        manifest = {
            "commit": describe_sources(root),
            "rehearsal": rehearsal,
            "checks": [check.name for check in checks],
        }
        (stage / MANIFEST).write_text(json.dumps(manifest, indent=1))
        checkout_bytes = measure_checkout(root)
        write_archive(stage, archive, checkout_bytes)
    size = archive.stat().st_size
    print(
        f"{archive}: {size / 2**20:.1f} MiB; with the checkout, "
        f"{(size + checkout_bytes) / 2**20:.1f} of {MOST_BYTES >> 20} MiB"
    )
