"""Writes what this release stores, and what it offers, to test/fixtures/releases/VERSION.

usage: python3 test/e2e/keep_release.py      (needs a build with the CUDA Toolkit)
"""

import ast
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import BIN, EXAMPLE, LIMITS, ROOT, Fixture, Json, Word
from training_harness import REFERENCE, lora_flags

FIXTURES = ROOT / "test/fixtures"
RELEASES = FIXTURES / "releases"
CPU = ("--target", "cpu", "--arch", "generic")
CUDA = ("--target", "cuda", "--arch", "sm_80")

# An artifact's name, its fixture, what it trains, and other flags. Between them they use each
# part of the format, and each kernel that the runtime supplies.
ARTIFACTS: list[tuple[str, str, str | None, tuple[Word, ...]]] = [
    ("lora", "llama", "lora", CPU),
    ("cuda", "llama", "lora", CUDA),
    ("experts", "qwen3-moe", "full", CPU),
    ("offloaded", "gpt2", "full", (*CPU, "--placement", "cpu")),
    ("sharded", "llama", "full", (*CPU, "--mesh", "batch=2", "--layout", "fsdp")),
    ("int8", "qwen3-moe", None, (*CPU, "--quantize", "int8", "--mesh", "model=2")),
    ("recurrent", "qwen3.5", "full", CPU),
    ("latent", "deepseek-v3", "lora", CPU),
    ("stages", "gpt-oss", "full", (*CPU, "--mesh", "stage=2")),
    ("split-experts", "qwen3-moe", "full", (*CPU, "--mesh", "expert=2")),
    ("gptq", "schemes/models/gptq", None, CPU),
    ("mxfp4", "schemes/models/mxfp4", None, CPU),
    ("cuda-awq", "schemes/models/awq", None, CUDA),
    ("int8-cache", "llama", None, (*CPU, "--cache-dtype", "int8")),
]
IMPORTED = sorted({"gemma2", "gemma4", "gguf/llama", *(model for _, model, _, _ in ARTIFACTS)})
SAVED_RUNS = ("lora", "offloaded")
SAVED_FLAGS = ("--lr", 3e-3, "--batch", 3)
SAVED_STEPS = 2


def llmc(*words: Word, cwd: Path = ROOT) -> str:
    return subprocess.check_output([BIN / "llmc", *map(str, words)], cwd=cwd, encoding="utf-8")


def python_names() -> Iterator[str]:
    """What the package exports, with the members, fields and parameters."""

    def statements(module: str) -> list[ast.stmt]:
        return ast.parse((ROOT / f"python/llmc/{module}.py").read_text(encoding="utf-8")).body

    def within(prefix: str, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.AnnAssign(target=ast.Name(id=name)):
                yield prefix + name
            case ast.FunctionDef(name=name, args=args) if not re.match("_[a-z]", name):
                yield from (f"{prefix}{name}({each.arg})" for each in args.args + args.kwonlyargs)
            case ast.ClassDef(name=name, body=body):
                yield name
                yield from (found for member in body for found in within(f"{name}.", member))

    for line in statements("__init__"):
        if isinstance(line, ast.ImportFrom) and line.level == 1 and line.module:
            exported = {alias.name for alias in line.names}
            for node in statements(line.module):
                if getattr(node, "name", None) in exported:
                    yield from within("", node)


def interface() -> dict[str, list[str]]:
    """The names that users' programs rely on."""
    commands = re.findall(r"^  (\S+) ", llmc("--help").partition("Subcommands:")[2], re.MULTILINE)
    found = {
        f"llmc {name}": re.findall(r"(?:^  |,)(--?[a-z][\w-]*)", llmc(name, "--help"), re.MULTILINE)
        for name in commands
    }
    header = (ROOT / "runtime/api/llmc.h").read_text(encoding="utf-8")
    found["llmc.h"] = re.findall(r"\b(?:llmc|LLMC)_\w+", header)
    ops = (ROOT / "docs/writing-models.md").read_text(encoding="utf-8").partition("| Ops |")[2]
    cells = " ".join(row.split("|")[1] for row in ops.partition("\n\n")[0].splitlines()[2:])
    defined = (ROOT / "docs/reference/transformer.md").read_text(encoding="utf-8")
    names = (f"transformer.{name}" for name in re.findall(r"`(\w+)`", cells))
    found["ops"] = [name for name in names if f"### `{name}`" in defined]
    found["python"] = list(python_names())
    return {key: sorted(set(names)) for key, names in found.items()}


def model_file(fixture: str) -> str:
    return fixture.replace("/", "-") + ".mlir"


def write_models(folder: Path) -> list[Json]:
    for name in IMPORTED:
        llmc("import", f"../../{name}", "-o", model_file(name), cwd=folder)
    shutil.copy(EXAMPLE, folder)
    imported: list[Json] = [{"file": model_file(name), "answers": name} for name in IMPORTED]
    return [*imported, {"file": EXAMPLE.name, "answers": EXAMPLE.stem, "needs_weights": True}]


def write_artifacts(folder: Path) -> list[Json]:
    entries = []
    for name, model, trains, flags in ARTIFACTS:
        flags += ("--dtype", "f32", *(word for pair in LIMITS.items() for word in pair))
        flags += ("--train", trains) if trains else ()
        flags += lora_flags(Fixture(model)) if trains == "lora" else ()
        llmc("compile", model_file(model), "-o", f"{name}.llmc", *flags, cwd=folder)
        answers = f"quantized/int8-{model}" if "--quantize" in flags else model
        entry: Json = {"file": f"{name}.llmc", "answers": answers, "target": flags[1]}
        if "--cache-dtype" in flags:
            entry |= {"answers": f"quantized/int8-cache-{model}", "rounds_cache": True}
        entries.append(entry | {"trains": trains})
    return entries


def write_saves(folder: Path) -> list[Json]:
    rows = (json.dumps({"tokens": row}) + "\n" for row in REFERENCE.expected["rows"])
    (folder / "rows.jsonl").write_text("".join(rows))
    entries = []
    for name in SAVED_RUNS:
        entry = {"folder": f"{name}-save", "artifact": f"{name}.llmc", "steps": SAVED_STEPS}
        where = ("--data", "rows.jsonl", "-o", f"{name}-save")
        llmc("train", f"{name}.llmc", *where, "--steps", SAVED_STEPS, *SAVED_FLAGS, cwd=folder)
        entries.append(entry | {"data": "rows.jsonl", "flags": SAVED_FLAGS})
    return entries


def main() -> None:
    kept = RELEASES / llmc("--version").split()[1]
    if kept.exists():
        sys.exit(f"error: {kept} exists, and a release's files never change; raise the version")
    # Made in a copy of the fixtures, so that only the files' relative paths lead anywhere.
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(FIXTURES, Path(scratch) / "fixtures")
        folder = copy / kept.relative_to(FIXTURES)
        folder.mkdir(parents=True)
        manifest = {
            "models": write_models(folder),
            "artifacts": write_artifacts(folder),
            "saves": write_saves(folder),
            "interface": interface(),
        }
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
        shutil.copytree(folder, kept, ignore=shutil.ignore_patterns("*.loss.html"))


if __name__ == "__main__":
    main()
