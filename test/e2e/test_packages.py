"""The archives and .deb files, unpacked away from the build, and programs built against them."""

import json
import math
import re
import subprocess
import tempfile
from pathlib import Path

from harness import BIN, ROOT, Fixture, LlmcTest, Word, cmake_setting
from markdown_links import broken_links

LLAMA = Fixture("llama")
# What a bare Debian has.
SYSTEM_LIBRARIES = re.compile(r"ld-linux.*|lib(c|gcc_s|m|stdc\+\+|z|zstd)\.so\.\d+")
MAX_RUNTIME_ARCHIVE_BYTES, MAX_RUNTIME_BYTES = 10_000_000, 15_000_000


def output_of(*words: Word, **how: object) -> str:
    done = subprocess.run([*map(str, words)], capture_output=True, encoding="utf-8", **how)
    assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout


class Packages(LlmcTest):
    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        for config in ("CPackConfig", "CPackRuntimeConfig"):
            output_of("cpack", "--config", BIN.parent / f"{config}.cmake", "-B", cls.folder)
        cls.whole = cls.unpack("llmc-[0-9]*.tar.gz", "moved é")
        cls.runtime = cls.unpack("llmc-runtime-*.tar.gz", "runtime")

    @classmethod
    def unpack(cls, pattern: str, name: str) -> Path:
        [archive] = cls.folder.glob(pattern)
        output_of("tar", "xf", archive, "-C", cls.folder)
        return (cls.folder / archive.name.removesuffix(".tar.gz")).rename(cls.folder / name)

    def installed(self, *words: Word, program: Path | None = None) -> str:
        bare = {"HOME": str(self.scratch), "PATH": ""}
        return output_of(program or self.whole / "bin/llmc", *words, env=bare, cwd=self.scratch)

    def test_it_imports_compiles_runs_and_trains(self) -> None:
        self.assertRegex(self.installed("--version"), r"^llmc [\d.]+ \(artifact format \d+\)\n$")
        self.installed("import", LLAMA.folder, "-o", "model.mlir")
        self.installed("compile", "model.mlir", "--target=cpu", "--dtype=f32", "--train=lora")
        text = LLAMA.expected["text"]
        words = ("run", "model.llmc", "--prompt", text["prompt"], "--max-new-tokens", 24)
        self.assertEqual(self.installed(*words), text["text"] + "\n")
        runner = self.runtime / "bin/llmc-run"
        self.assertEqual(self.installed(*words, program=runner), text["text"] + "\n")

        row = LLAMA.expected["score"][1]
        data = self.requests([row["tokens"]])
        steps = self.installed("train", "model.llmc", "--data", data, "-o", "tuned", "--json")
        loss = json.loads(steps.splitlines()[0])["loss"]
        self.assertAlmostEqual(loss, -math.fsum(row["logprobs"]) / len(row["logprobs"]), places=3)
        self.assertTrue((self.scratch / "tuned/adapter_model.safetensors").exists())

    def test_every_library_is_bundled_or_on_a_bare_system(self) -> None:
        for file in (*self.whole.glob("bin/*"), self.whole / "lib/libllmc_runtime.so"):
            for name, path in re.findall(
                r"(\S+) => (.*?)(?: \(0x.*)?$", output_of("ldd", file), re.M
            ):
                bundled = Path(path).resolve().is_relative_to(self.whole.resolve())
                self.assertTrue(bundled or SYSTEM_LIBRARIES.fullmatch(name), f"{file}: {path}")

    def test_the_manuals_links_lead_to_files(self) -> None:
        pages = list((self.whole / "share/doc/llmc").rglob("*.md"))
        self.assertTrue(pages)
        self.assertEqual(broken_links(pages), [])

    def test_the_runtime_is_small(self) -> None:
        files = [path for path in self.runtime.rglob("*") if not path.is_symlink()]
        self.assertLess(sum(path.stat().st_size for path in files), MAX_RUNTIME_BYTES)
        [archive] = self.folder.glob("llmc-runtime-*.tar.gz")
        self.assertLess(archive.stat().st_size, MAX_RUNTIME_ARCHIVE_BYTES)

    def test_the_debs_hold_what_the_archive_does(self) -> None:
        for package in self.folder.glob("*.deb"):
            output_of("dpkg-deb", "--extract", package, self.scratch)
        output_of("diff", "--recursive", self.scratch / "usr", self.whole)
        [compiler] = self.folder.glob("llmc_*.deb")
        self.assertIn("llmc-runtime (= ", output_of("dpkg-deb", "--field", compiler, "Depends"))

    def test_the_library_exports_the_header_and_nothing_else(self) -> None:
        library = self.runtime / "lib/libllmc_runtime.so"
        symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library)
        header = (self.runtime / "include/llmc.h").read_text()
        self.assertEqual(
            {symbol.split("@")[0] for symbol in symbols.split() if not symbol.startswith("LLMC_")},
            set(re.findall(r"\b(llmc_\w+)\(", header)),
        )
        self.assertIn("soname: [libllmc_runtime.so.1]", output_of("readelf", "--dynamic", library))

    def test_the_example_builds_with_cmake_and_with_pkg_config(self) -> None:
        example, compiler = ROOT / "examples/embed", cmake_setting("CMAKE_C_COMPILER")
        found = (f"-DCMAKE_PREFIX_PATH={self.runtime}", f"-DCMAKE_C_COMPILER={compiler}")
        output_of("cmake", "-G", "Ninja", "-S", example, "-B", self.scratch / "cmake", *found)
        output_of("cmake", "--build", self.scratch / "cmake")
        flags = output_of(
            "pkg-config", "--cflags", "--libs", self.runtime / "lib/pkgconfig/llmc.pc"
        )
        strict = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
        plain, rpath = self.scratch / "plain", f"-Wl,-rpath,{self.runtime}/lib"
        output_of(compiler, *strict, example / "complete.c", *flags.split(), rpath, "-o", plain)

        artifact, text = self.compile(LLAMA), LLAMA.expected["text"]
        [score] = self.lines("score", artifact, "--prompt", text["prompt"])
        for program in (self.scratch / "cmake/complete", plain):
            answer, rest = self.installed(artifact, text["prompt"], program=program).splitlines()
            self.assertEqual(answer, text["text"])
            self.assertAlmostEqual(float(rest.split()[-1]), sum(score["logprobs"]), places=2)
