"""Puts the compiler and the runtime library into the wheel, as llmc/native.

It builds them in build/, as tools/quickstart does, unless LLMC_PREFIX names an installed llmc.
"""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeFiles(BuildHookInterface):
    staging: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("error: llmc has native parts and cannot be installed with -e")
        prefix = Path(os.environ.get("LLMC_PREFIX") or self.build())
        # A wheel cannot hold links, so each library goes in once, under its soname.
        libraries = sorted((prefix / "lib/llmc").glob("*.so.*"))
        sonames = [path for path in libraries if path.stem.endswith(".so")]
        licences = prefix / "share/doc/llmc/licences"
        for path in (prefix / "bin/llmc", prefix / "lib/libllmc_runtime.so.1", *sonames, licences):
            place = Path("llmc/native") / path.relative_to(prefix)
            if path != licences or path.exists():
                build_data["force_include"][str(path.resolve())] = str(place)
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def build(self) -> Path:
        self.staging = Path(tempfile.mkdtemp())
        try:
            for words in (
                ["--preset", "release"],
                ["--build", "build", "--target", "llmc_products", "-j", str(os.cpu_count() or 1)],
                ["--install", "build", "--strip", "--prefix", str(self.staging)],
            ):
                subprocess.run(["cmake", *words], cwd=self.root, check=True)
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            shutil.rmtree(self.staging)
            raise SystemExit(f"error: cannot build llmc; has tools/setup run? ({error})") from None
        return self.staging

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.staging:
            shutil.rmtree(self.staging)
