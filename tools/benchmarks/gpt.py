#!/usr/bin/env python3
"""ColossalAI's GPT benchmark: compiles a GPT-2 preset for training, and times its step.

Flags that are not listed here go to `llmc compile`, such as --placement, --device-memory, --mesh,
--layout and --target. Weights are random and in bf16, and every layer is recomputed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]
BUILT_LLMC = Path(__file__).resolve().parents[2] / "build/bin/llmc"
DEFAULTS = {"--train": "full", "--dtype": "bf16", "--recompute": "full"}


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a preset such as gpt2_medium or gpt2_10b, or a config file")
    parser.add_argument("--batch", type=int, default=8, help="over all ranks (default: 8)")
    parser.add_argument("--seq-len", type=int, default=1024, help="default: 1024")
    parser.add_argument("--plan-only", action="store_true", help="compile, and run nothing")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--llmc", default=BUILT_LLMC if BUILT_LLMC.exists() else "llmc")
    options, flags = parser.parse_known_args()
    if not shutil.which(options.llmc):
        parser.error(f"cannot run {options.llmc}; build llmc, or pass --llmc")
    given = {flag.partition("=")[0] for flag in flags}
    return options, flags + [
        word for pair in DEFAULTS.items() if pair[0] not in given for word in pair
    ]


def run(*words: str | int | Path) -> str:
    """llmc has said why it failed."""
    done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.returncode if done.returncode > 0 else 1)
    return done.stdout


def colossal_flops(cost: Json, length: int) -> float:
    """8 for each parameter and token. It counts module by module, so a tied table counts twice."""
    head = cost["parts"]["head"]
    table = head["forward_flops"] / (2 * cost["batch"] * length)
    tied = head["parameters"] < table
    return float(8 * (cost["parameters"] + (table if tied else 0)) * cost["batch"] * length)


def measure(options: argparse.Namespace, flags: list[str]) -> Json:
    sizes = ("--max-batch", options.batch, "--max-seq-len", options.seq_len)
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch) / "gpt.llmc"
        llmc, model = options.llmc, options.model
        run(llmc, "compile", model, "-o", artifact, "--random-weights", *sizes, *flags)
        plan = json.loads(run(llmc, "inspect", artifact, "--json"))
        figures = {
            "model": plan["model"],
            "parameters": plan["parameters"],
            "batch": options.batch,
            "seq_len": options.seq_len,
            "device_bytes": plan["training"]["device_bytes"],
            "placement": plan["placement"],
        }
        if options.plan_only:
            return figures
        figures |= json.loads(run(llmc, "bench", artifact, "--batch", options.batch, "--json"))
    words = ("--phase", "train", "--batch", options.batch, "--seq-len", options.seq_len, "--json")
    cost = json.loads(run(llmc, "flops", model, *words))
    per_rank = 1e12 * figures["ranks"]
    return figures | {
        "model_tflops_per_rank": figures["train_flops_per_s"] / per_rank,
        "colossal_tflops_per_rank": colossal_flops(cost, options.seq_len)
        / (figures["train_step_ms"] / 1000 * per_rank),
    }


def describe(figures: Json) -> str:
    def size(count: int) -> str:
        return f"{count / 2**30:,.2f} GiB"

    plan = figures["placement"]
    rows = {
        "model": "{model}, {parameters:,} parameters, batch {batch} x {seq_len:,}".format(
            **figures
        ),
        "placement": f"{plan['policy']}: {size(plan['model_bytes_on_device'])} of model data on "
        f"the device, {size(plan['store_bytes'])} offloaded",
        "device peak": size(figures["device_bytes"]),
    }
    if plan["store_bytes"]:
        rows["moved"] = f"{size(plan['bytes_to_device'])} in, {size(plan['bytes_from_device'])} out"
        rows["predicted"] = f"{1000 * plan['predicted_step_s']:,.0f} ms a step"
    if "train_step_ms" in figures:
        templates = {
            "device": "{ranks} x {device}",
            "step": "{train_step_ms:,.1f} ms, the median of {steps} after a warm-up",
            "forward": "{forward_ms:,.1f} ms",
            "backward": "{backward_ms:,.1f} ms",
            "optimizer": "{update_ms:,.1f} ms that is not hidden, of {update_alone_ms:,.1f} ms",
            "TFLOP/s": "{model_tflops_per_rank:.3g} a rank in model FLOPs, "
            "{colossal_tflops_per_rank:.3g} by ColossalAI's formula",
        }
        rows["host peak"] = size(figures["peak_rss_bytes"])
        rows |= {label: template.format(**figures) for label, template in templates.items()}
    return "\n".join(f"{label:<13}{text}" for label, text in rows.items())


def main() -> None:
    options, flags = parse_arguments()
    figures = measure(options, flags)
    print(json.dumps(figures) if options.json else describe(figures))


if __name__ == "__main__":
    main()
