"""llmc against itself with other settings, and the time that it takes to compile."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from frame import LLMC, Row, Sample, take_turns

from cpu_rows.bench import SMOL, Bench, Workload

TRAINING = "--dtype f32 --train full --max-batch 2 --max-seq-len 128"
SWITCHES = ("rope-fusion", "bias-activation-fusion", "residual-norm-fusion", "fusion")


def compare(
    bench: Bench, name: str, title: str, phase: str, flags: Mapping[str, tuple[str, str]]
) -> Iterator[Row]:
    """`flags` has each contender's for compiling, and for `llmc bench`."""

    def sample(artifact: Path, running: str) -> Sample:
        return Sample(bench.llmc(artifact, running)[f"{phase}_tokens_per_s"])

    contenders = {
        contender: partial(sample, bench.compile(SMOL.preset, compiling), running)
        for contender, (compiling, running) in flags.items()
    }
    yield Row(name, f"{SMOL.title}, {title}", bench.hardware, take_turns(contenders, bench.rounds))


def positions(bench: Bench, name: str) -> Iterator[Row]:
    running = "--prompt-len 96 --new-tokens 64"
    flags = {
        LLMC: ("--max-seq-len 8192", running),
        "--max-seq-len 256": ("--max-seq-len 256", running),
    }
    return compare(bench, name, "decode in an artifact for 8,192 positions", "decode", flags)


def sampling(bench: Bench, name: str) -> Iterator[Row]:
    modes = {
        LLMC: "--temperature 0",
        "top-k 50, top-p 0.9": "--temperature 0.8 --top-p 0.9",
        "top-p 0.9 alone": "--temperature 0.8 --top-k 0 --top-p 0.9",
    }
    running = "--prompt-len 32 --new-tokens 64"
    flags = {mode: ("--dtype bf16", f"{running} {words}") for mode, words in modes.items()}
    return compare(bench, name, "greedy decode", "decode", flags)


def fusion(bench: Bench, name: str) -> Iterator[Row]:
    flags = {LLMC: (TRAINING, "")}
    flags |= {f"--no-{switch}": (f"{TRAINING} --no-{switch}", "") for switch in SWITCHES}
    return compare(bench, name, "train step, 2 x 128", "train", flags)


def compiling(bench: Bench, name: str) -> Iterator[Row]:
    def compile_cold(preset: str) -> Sample:
        flags = "--random-weights --arch sm_90 --dtype bf16 --max-batch 64"
        with tempfile.TemporaryDirectory() as cache:
            words = (preset, *flags.split(), "-o", f"{cache}/model.llmc")
            environment = os.environ | {"LLMC_CACHE": cache}
            start = time.perf_counter()
            subprocess.run(
                [bench.programs / "llmc", "compile", *words], env=environment, check=True
            )
            return Sample(time.perf_counter() - start)

    for preset in ("llama-3.1-8b", "llama-2-70b"):
        figures = take_turns({LLMC: partial(compile_cold, preset)}, bench.rounds)
        title = f"{preset}, compiling for sm_90 with an empty cache"
        yield Row(f"{name}-{preset}", title, bench.hardware, figures, unit="s")


SETTINGS: dict[str, Workload] = {
    "positions": positions,
    "sampling": sampling,
    "fusion": fusion,
    "compile": compiling,
}
