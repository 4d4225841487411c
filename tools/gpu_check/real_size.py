"""Models of real sizes, held to what transformers computes on the same host. See reference/."""

import json
import math
import random
import shutil
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gpu_check.host import Done, Host, Word
from gpu_check.model import HOPPER, Artifact, CannotJudge, Check, Config, Failed, Outcome
from gpu_check.trials import try_models

ARCHITECTURES = ("sm_90", HOPPER)
REFERENCE_PATIENCE = 120  # Seconds, on a GPU.

Judgement = dict[str, Any]  # Errors with their bounds, as a script of reference/ prints them.


def ask_reference(host: Host, script: str, *words: Word) -> Done:
    path = f"tools/gpu_check/reference/{script}.py"
    device, patience = ("cpu", math.inf) if host.rehearsal else ("cuda", REFERENCE_PATIENCE)
    done = host.python(path, *words, "--device", device, patience=patience)
    if done.status != 0:
        raise CannotJudge(f"{script}.py failed: {done.failure()}")
    return done


def read_judgement(judge: Done) -> Judgement:
    """Raises if an error is over its bound, or if the planted fault's is not."""
    judgement: Judgement = json.loads(judge.output.splitlines()[-1])
    over = [
        f"{name} is off by {each['error']:.2g}, and the bound is {each['bound']:.2g}"
        for name, each in judgement["errors"].items()
        if not each["error"] <= each["bound"]
    ]
    if over:
        raise Failed("\n".join([*over, judge.in_log]).strip())
    if (planted := judgement.get("planted")) and not planted["error"] > planted["bound"]:
        blind = "the check is blind: it passes a model that misses part of the context"
        raise CannotJudge(f"{blind}\n{json.dumps(judgement)}")
    return judgement


def require_kernels(wanted: Iterable[str], planned: Iterable[Mapping[str, Any]]) -> None:
    """Otherwise a change to the planners could leave Hopper's kernels unchecked in silence."""
    if missing := set(wanted) - {kernel for each in planned for kernel in each["kernels"]}:
        raise CannotJudge(f"these sizes do not reach {', '.join(sorted(missing))}")


@dataclass
class RealSize(Check):
    name: str
    model: str
    config: Config
    patience = 1 / 4

    def artifact(self, architecture: str) -> Artifact:
        flags = f"--dtype bf16 --tuning none {self.flags()}"
        return Artifact(f"real-{self.model}", self.config, architecture, tuple(flags.split()))

    def __post_init__(self) -> None:
        self.artifacts = [self.artifact(each) for each in ARCHITECTURES]

    def run(self, host: Host) -> Outcome:
        host.require(ARCHITECTURES[0])
        host.require_real_size()
        host.require_packages("torch", "transformers", "peft")
        folder = host.new_folder()
        judgements: dict[str, Judgement] = {}

        def largest_share(architecture: str, host: Host) -> float:
            judgements[architecture] = read_judgement(self.compare(architecture, folder, host))
            errors = judgements[architecture]["errors"].values()
            return float(max(each["error"] / each["bound"] for each in errors))

        try:
            config = json.dumps(self.config)
            ask_reference(host, "write_checkpoint", config, folder, *self.checkpoint_flags())
            models = {each: partial(largest_share, each) for each in ARCHITECTURES}
            outcome = try_models(host, models)
            return replace(outcome, figures={each: judgements[each] for each in outcome.figures})
        finally:
            shutil.rmtree(folder)

    def random_tokens(self, count: int, generator: random.Random) -> list[int]:
        return generator.choices(range(self.config["vocab_size"]), k=count)

    @abstractmethod
    def flags(self) -> str:
        """Of `llmc compile`."""

    def checkpoint_flags(self) -> list[Word]:
        return []

    @abstractmethod
    def compare(self, architecture: str, folder: Path, host: Host) -> Done:
        """Returns the run of the script that judged llmc's results."""


@dataclass
class RealSizeServing(RealSize):
    """One long prompt among short ones, and more requests than batch slots."""

    long_prompt: int = 4000
    long_answer: int = 96
    batch_slots: int = 8

    def flags(self) -> str:
        return f"--max-batch {self.batch_slots} --max-seq-len {self.long_prompt + self.long_answer}"

    def requests(self) -> list[dict[str, Any]]:
        """The long one waits for a batch slot, so others decode beside each of its chunks. Later
        ones are prefilled beside its decoding, and it ends alone."""
        generator = random.Random(0)
        sizes = [
            (
                generator.randint(1, self.long_prompt // 16),
                generator.randint(2, 5 * self.batch_slots),
            )
            for _ in range(3 * self.batch_slots - 1)
        ]
        sizes.insert(self.batch_slots, (self.long_prompt, self.long_answer))
        return [
            {"tokens": self.random_tokens(prompt, generator), "max_new_tokens": answer}
            for prompt, answer in sizes
        ]

    def require_hopper_kernels(self, host: Host, artifact: str) -> None:
        """In a step that the long prompt fills."""
        [plan] = host.llmc("inspect", artifact)
        rows = min(plan["buckets"]["prefill"]["tokens"][-1], self.long_prompt)
        variants = (
            next(each for each in routine["variants"] if rows <= (each["max_rows"] or rows))
            for routine in plan["routines"]
        )
        require_kernels(["warpgroup_matmul"], variants)

    def compare(self, architecture: str, folder: Path, host: Host) -> Done:
        artifact, requests = self.artifact(architecture).path, self.requests()
        if architecture == HOPPER:
            self.require_hopper_kernels(host, artifact)
        model = (artifact, "--weights", folder / "checkpoint")
        answers = host.llmc("run", *model, "--input", host.write_lines(requests), "--ignore-eos")
        results = []
        for request, answer in zip(requests, answers, strict=True):
            if len(answer["tokens"]) != request["max_new_tokens"]:
                raise Failed(f"{request['max_new_tokens']} tokens were asked for, and got {answer}")
            results.append({"prompt": request["tokens"], "answer": answer["tokens"]})
        texts = host.write_lines({"tokens": each["prompt"] + each["answer"]} for each in results)
        for result, score in zip(
            results, host.llmc("score", *model, "--input", texts), strict=True
        ):
            result["logprobs"] = score["logprobs"]

        return ask_reference(host, "judge_answers", folder, host.write_lines(results))


@dataclass
class RealSizeTraining(RealSize):
    """The first step's loss, and the gradient of every tensor that learns."""

    batch: int
    length: int
    lora_rank: int = 0  # On the query and value projections. 0 trains every weight.

    def flags(self) -> str:
        kind = f"lora --lora-rank {self.lora_rank}" if self.lora_rank else "full"
        return f"--max-batch {self.batch} --max-seq-len {self.length} --train {kind}"

    def checkpoint_flags(self) -> list[Word]:
        return ["--lora-rank", self.lora_rank]

    def compare(self, architecture: str, folder: Path, host: Host) -> Done:
        artifact = self.artifact(architecture).path
        if architecture == HOPPER:
            [plan] = host.llmc("inspect", artifact)
            commands = (each for group in plan["train_step"] for each in group["commands"])
            require_kernels(["warpgroup_matmul", "head_matmul"], commands)
        # The largest step, but for a few tokens, which leaves the last tiles part-filled.
        lengths, generator = [self.length] * (self.batch - 1) + [self.length - 5], random.Random(0)
        data = host.write_lines({"tokens": self.random_tokens(n + 1, generator)} for n in lengths)
        output = host.new_folder()
        [step] = host.llmc(
            *("train", artifact, "--weights", folder / "checkpoint", "--data", data, "-o", output),
            *("--steps", 1, "--max-grad-norm", 0),
            *(("--adapter", folder / "adapter") if self.lora_rank else ()),
        )
        loss = f"--loss={step['loss']}"
        return ask_reference(host, "judge_gradients", folder, data, output, loss)
