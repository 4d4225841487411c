"""The rows' compiled models: made when first asked for, or found in an archive."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from gpu_rows.workload import Artifact

PACKED_ARCHITECTURES = ("sm_90", "sm_90a")


@dataclass(frozen=True)
class Artifacts:
    folder: Path
    compiler: Path | None = None  # An archive has none.
    compiled: set[Path] = field(default_factory=set)

    def get(self, artifact: Artifact, architecture: str) -> Path:
        # A rehearsal's model must never be timed in the real one's name.
        words = ("small" if artifact.config else "", artifact.name, architecture)
        path = self.folder / f"{'-'.join(filter(None, words))}.llmc"
        if self.compiler and path not in self.compiled:
            compile_artifact(self.compiler, artifact, architecture, path)
            self.compiled.add(path)
        if not path.exists():
            raise FileNotFoundError(f"this archive was packed without {path.name}")
        return path


def compile_artifact(compiler: Path, artifact: Artifact, architecture: str, path: Path) -> None:
    print(f"compiling {path.name}", file=sys.stderr, flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = ("--target", "cuda", *(("--arch", architecture) if architecture else ()))
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "config.json"
        config.write_text(artifact.config)
        source = config if artifact.config else artifact.preset
        subprocess.run(
            [compiler, "compile", source, "-o", path, *flags, *artifact.flags],
            check=True,
            stdout=subprocess.DEVNULL,
        )
