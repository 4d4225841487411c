"""Checks which part of the project may use which."""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

LLVM = ("llvm", "llvm-c", "mlir", "mlir-c", "lld", "clang")
PROJECT = ("compiler", "dialects", "kernels", "models", "runtime", "test", "tools")

# What each folder may include, besides itself and libraries other than LLVM.
ALLOWED = {
    "kernels": (),
    "dialects": LLVM,
    "models": ("kernels/abi", "runtime/base"),
    "runtime": ("kernels", "models"),
    "compiler": (
        *LLVM,
        *("dialects", "kernels", "models", "runtime/base", "runtime/artifact"),
        *("runtime/checkpoint", "runtime/report"),
    ),
    "tools/cli": ("kernels", "models", "runtime", "tools/report"),
    "tools/report": ("kernels", "runtime", "tools/cli/terminal"),
    "tools/llmc-run": ("kernels", "runtime", "tools/cli"),
}

INCLUDE = re.compile(r'^[ \t]*#?[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def check_includes(root: Path, files: Iterable[Path]) -> list[str]:
    """`files` are relative to `root`."""
    faults = []
    for file in files:
        layer = next((layer for layer in ALLOWED if file.is_relative_to(layer)), None)
        if layer is None or file.suffix not in (".cpp", ".h", ".cu", ".cuh", ".td"):
            continue
        text = (root / file).read_text(encoding="utf-8")
        for match in INCLUDE.finditer(text):
            name = match[1]
            header = Path(os.path.normpath(file.parent / name if name.startswith(".") else name))
            allowed = any(header.is_relative_to(folder) for folder in (layer, *ALLOWED[layer]))
            if header.parts[0] in LLVM + PROJECT and not allowed:
                line = text.count("\n", 0, match.start()) + 1
                faults.append(f"{file}:{line}: error: {layer} may not include {header}")
    return faults


def check_linkage(program: Path) -> list[str]:
    """The runtime's program has no LLVM in it, and starts on a host that has no CUDA."""
    if not program.exists():
        return [f"error: {program} is not built"]
    dynamic = subprocess.check_output(["readelf", "--dynamic", program], text=True)
    symbols = subprocess.check_output(["nm", "--demangle", program], text=True)
    found = re.findall(r"\[(lib(?:LLVM|MLIR|lld|cuda|cublas|nvrtc)[^]]*)\]", dynamic)
    found += re.findall(r" ((?:llvm|mlir|lld)::\w+)", symbols)[:1]
    return [f"error: {program} is linked to {name}" for name in found]
