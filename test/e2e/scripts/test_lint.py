"""The project's own linters, on a small made-up tree."""

import io
import json
import os
import shlex
import shutil
import sys
import tempfile
import unittest
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "tools"))

from linting import layering, tidy  # noqa: E402


class LintTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(" é"))).resolve()
        self.enterContext(mock.patch.dict(os.environ, XDG_CACHE_HOME=str(self.folder / "cache")))

    def write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def test_layering(self) -> None:
        for file, line, allowed in [
            ("runtime/a.cpp", '#include "kernels/abi/Step.h"', True),
            ("runtime/a.cpp", "#include <vector>", True),
            ("runtime/a.cpp", "#include <llvm/ADT/StringRef.h>", False),
            ("kernels/a.cuh", '#include "../runtime/base/Status.h"', False),
            ("dialects/a.td", 'include "compiler/Passes.td"', False),
            ("compiler/a.h", '#include "runtime/artifact/Artifact.h"', True),
            ("compiler/a.h", '#include "runtime/device/Device.h"', False),
            ("tools/llmc-run/a.cpp", '#include "mlir/IR/Types.h"', False),
        ]:
            with self.subTest(file=file, line=line):
                self.write(file, f"// A comment.\n{line}\n")
                faults = layering.check_includes(self.folder, [Path(file)])
                places = [fault.split()[0] for fault in faults]
                self.assertEqual(places, [] if allowed else [f"{file}:2:"])

    def make_checkout(self, name: str, flag: str = "-DA") -> None:
        checks = "Checks: '-*,modernize-use-nullptr'\nWarningsAsErrors: '*'\nHeaderFilterRegex: .*"
        self.write(f"{name}/.clang-tidy", checks)
        self.write(f"{name}/a.cpp", '#include "a.h"\n')
        self.write(f"{name}/a.h", '#include "b.h"\n')
        self.write(f"{name}/b.h", "int *pointer = nullptr;\n")
        source = str(self.folder / name / "a.cpp")
        command = shlex.join(["c++", flag, f"-I{self.folder / name}", "-o", "a.o", "-c", source])
        entries = [{"file": source, "command": command}]
        self.write(f"{name}/build/compile_commands.json", json.dumps(entries))

    def run_tidy(self, name: str, file: str = "a.cpp") -> str:
        with redirect_stdout(io.StringIO()) as output:
            passed = tidy.check(self.folder / name, self.folder / name / "build", [Path(file)])
        self.assertEqual(passed, " 0 failing" in output.getvalue())
        return output.getvalue()

    def test_clang_tidy_is_cached_by_content(self) -> None:
        if not shutil.which(tidy.CLANG_TIDY):
            self.skipTest(f"{tidy.CLANG_TIDY} is not installed")
        self.make_checkout("one")
        self.assertIn("0 cached, 0 failing", self.run_tidy("one"))
        self.make_checkout("two")
        self.assertIn("1 cached, 0 failing", self.run_tidy("two"))
        self.make_checkout("two", flag="-DB")
        self.assertIn("0 cached, 0 failing", self.run_tidy("two"))
        self.write("one/b.h", "int *pointer = 0;\n")
        for file in ["a.cpp", "a.cpp", "b.h"]:
            self.assertIn("b.h:1:16: error: use nullptr", self.run_tidy("one", file))
