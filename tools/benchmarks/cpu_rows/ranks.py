"""Two ranks on a core each, against one rank on one core."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from frame import LLMC, Row, Sample, take_turns

from cpu_rows.bench import SMOL, Bench, Workload

# The proportions of Qwen3-30B-A3B, at half its width and with a quarter of its experts.
MIXTURE = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 6,
    "hidden_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "num_experts": 32,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 384,
    "vocab_size": 32768,
}


def compare(bench: Bench, name: str, title: str, figure: str, run: str, *pair: Path) -> Row:
    def sample(artifact: Path) -> Sample:
        return Sample(replace(bench, threads=1).llmc(artifact, run)[figure])

    names = (LLMC, "llmc on one rank")
    turns = {who: partial(sample, each) for who, each in zip(names, pair, strict=True)}
    processor = bench.hardware.rpartition(",")[0]
    return Row(name, title, f"{processor}, 1 thread a rank", take_turns(turns, bench.rounds))


def stages(bench: Bench, name: str) -> Iterator[Row]:
    flags = "--dtype bf16 --train full --max-batch 1 --max-seq-len 128"
    pair = (bench.compile(SMOL.preset, each) for each in (f"{flags} --mesh stage=2", flags))
    title = f"{SMOL.title}, train step of 8 x 128 on two stages"
    yield compare(bench, name, title, "train_tokens_per_s", "--batch 8", *pair)


def experts(bench: Bench, name: str) -> Iterator[Row]:
    folder, flags = bench.folder_with(MIXTURE), "--dtype bf16 --max-batch 4 --max-seq-len 1024"
    pair = (bench.compile(folder, each) for each in (f"{flags} --mesh expert=2", flags))
    title = "A mixture of 32 experts, prefill of 4 x 512 on two ranks of experts"
    run = "--batch 4 --prompt-len 512 --new-tokens 2"
    yield compare(bench, name, title, "prefill_tokens_per_s", run, *pair)


RANKS: dict[str, Workload] = {"stages": stages, "split-experts": experts}
