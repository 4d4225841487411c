"""llmc in 4 and 8 bits, beside its own bf16 and llama.cpp's fastest type of as many bits."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path

from frame import LLMC, Figure, Limit, Row, Sample
from processes import Process, time_answer
from shapes import Shape

from cpu_rows.bench import Bench, Report, Workload

LLAMA_1B = Shape("Llama-3.2-1B", "llama-3.2-1b", 16, 2048, 32, 8, 64, 8192, 128256)


def in_turns(
    bench: Bench, artifacts: Mapping[str, Path], bits: int, prompt: int, steps: int
) -> tuple[dict[str, Figure], dict[str, Report]]:
    """A shared host's speed changes within seconds, so loaded models take short turns.

    A turn is `steps` decoded tokens, or with none a prompt. Also returns what `bench` reports.
    """
    reports = {
        who: bench.llmc(artifact, f"--prompt-len {prompt} --new-tokens {steps + 1}")
        for who, artifact in artifacts.items()
    }
    flags = f"--input - --temperature 0 --ignore-eos --max-new-tokens {steps or 1}"
    fresh = count(1)

    def answer(process: Process) -> float:
        # Before decoding, all but the last token stay cached. A prompt starts as none before did.
        tokens = range(prompt + 1) if steps else (next(fresh), *range(1, prompt))
        return time_answer(process, {"tokens": list(tokens)})[0]

    def sample(who: str, process: Process) -> Sample:
        return Sample((steps or prompt) / answer(process), reports[who]["peak_rss_bytes"])

    model = {"model": asdict(LLAMA_1B), "weight_types": [f"q{bits}_0"]}
    work = {"work": "decode" if steps else "prefill", "batch": 1, "prompt": prompt, "steps": steps}
    with ExitStack() as cleanup:
        own = {}
        for who, artifact in artifacts.items():
            process = cleanup.enter_context(closing(Process(bench.command("run", artifact, flags))))
            answer(process)
            own[who] = partial(sample, who, process)
        turns = replace(bench, rounds=(8 if steps else 3) * bench.rounds)
        jobs = [("llama_cpp_cpu.py", model | work)]
        return turns.race(own, jobs, lambda seconds: (steps or prompt) / seconds), reports


def in_fewer_bits(bench: Bench, name: str, bits: int) -> Iterator[Row]:
    artifacts = {
        LLMC: bench.compile(LLAMA_1B.preset, f"--dtype bf16 --quantize int{bits}"),
        "llmc in bf16": bench.compile(LLAMA_1B.preset),
    }
    title = f"{LLAMA_1B.title} in int{bits}"
    figures, reports = in_turns(bench, artifacts, bits, prompt=32, steps=8)
    read = max(report["read_bandwidth"] for report in reports.values())
    step_bytes = reports[LLMC]["decode_bandwidth"] / reports[LLMC]["decode_tokens_per_s"]
    limit = Limit("read", round(read), round(figures[LLMC].value * step_bytes / read, 3))
    yield Row(f"{name}-decode", f"{title}, decode at batch 1", bench.hardware, figures, limit=limit)

    # The rate of floats is no limit to integers.
    figures, _ = in_turns(bench, artifacts, bits, prompt=512, steps=0)
    yield Row(f"{name}-prefill", f"{title}, prefill of 512", bench.hardware, figures)


QUANTIZED: dict[str, Workload] = {
    "int4": partial(in_fewer_bits, bits=4),
    "int8": partial(in_fewer_bits, bits=8),
}
