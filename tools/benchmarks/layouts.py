#!/usr/bin/env python3
"""Compares Gemma's two layouts: predicted for Gemma-7B on 8 GPUs, and measured on a small Gemma."""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from frame import Sample, run_json, take_turns

BIN = Path(__file__).resolve().parents[2] / "build/bin"
LAYOUTS = ("gemma-before", "gemma-after", "auto")
LORA = ("--train", "lora", "--lora-rank", "4")
MIB = 1 << 20

# Gemma-7B's proportions, at a sixth of its width.
SMALL_GEMMA = {
    "model_type": "gemma",
    "hidden_size": 512,
    "intermediate_size": 4096,
    "num_hidden_layers": 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "vocab_size": 16000,
    "max_position_embeddings": 256,
}


def predict(title: str, *flags: str) -> None:
    print(f"Gemma-7B on 8 H100s, {title}, predicted")
    for layout in LAYOUTS:
        words = ("flops", "gemma-7b", "--json", "--seq-len", "128", "--mesh", "model=8")
        report = run_json(
            [BIN / "llmc", *words, "--layout", layout, *flags], stderr=subprocess.PIPE
        )
        calls = sum(each["calls"] for each in report["collectives"])
        print(
            f"  {layout:<14}{calls:>5} collectives{report['collective_bytes'] / MIB:>10.2f} MiB"
            f"{report['predicted_step_s'] * 1e3:>9.2f} ms  {report['layout']}"
        )


def speed(artifact: Path, key: str, flags: tuple[str, ...]) -> Sample:
    return Sample(run_json([BIN / "llmc-run", "bench", artifact, "--json", *flags])[key])


def measure(
    title: str, key: str, compile_flags: tuple[str, ...], flags: tuple[str, ...], rounds: int
) -> None:
    print(f"A small Gemma on the CPU, {title}, measured")
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "config.json"
        config.write_text(json.dumps(SMALL_GEMMA))
        contenders = {}
        for layout in LAYOUTS:
            artifact = Path(scratch) / f"{layout}.llmc"
            words = ["compile", str(config), "-o", str(artifact), "--layout", layout]
            words += ["--target", "cpu", "--dtype", "f32", "--random-weights", *compile_flags]
            subprocess.run([BIN / "llmc", *words], check=True, stderr=subprocess.PIPE)
            contenders[layout] = partial(speed, artifact, key, flags)
        for layout, figure in take_turns(contenders, rounds).items():
            print(f"  {layout:<14}{figure.value:>9.1f} tokens/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="for the measurement; a core each")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; the least is 1")
    mesh = ("--mesh", f"model={options.ranks}")

    predict("one token", "--phase", "decode")
    predict("a LoRA step of 2 x 128", *LORA, "--batch", "2")
    decoding = ("--batch", "1", "--prompt-len", "16", "--new-tokens", "64")
    measure("decoding", "decode_tokens_per_s", mesh, decoding, options.rounds)
    training = (*mesh, *LORA, "--max-batch", "2", "--max-seq-len", "128")
    measure("a LoRA step of 2 x 128", "train_tokens_per_s", training, (), options.rounds)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.stderr.decode().strip() if error.stderr else f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}")
