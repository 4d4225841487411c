"""What a server asks of the device, in one batch: adapters, scored prompts, biases and masks."""

import json
import re
from dataclasses import dataclass
from typing import Any

from gpu_check.host import Host
from gpu_check.model import Check, Failed, Outcome
from gpu_check.parity import F32_TOLERANCE, Case
from gpu_check.trials import try_models

BASE = Case("llama", flags=("--adapters", "2", "--lora-rank", "3", "--lora-targets", "all-linear"))
ADAPTERS = {name: f"test/fixtures/adapters/{name}" for name in ("llama-plain", "llama-other")}
PATTERN, FAVOURED = "[a-e]{3,9}", 7


@dataclass
class MixedRequests(Check):
    name: str
    architecture: str

    def __post_init__(self) -> None:
        self.source_folders = [BASE.folder, *ADAPTERS.values()]
        self.artifacts = [BASE.artifact(self.architecture)]

    def run(self, host: Host) -> Outcome:
        host.require(self.architecture)
        return try_models(host, {BASE.fixture: self.compare})

    def compare(self, host: Host) -> float:
        """Returns the error of the log-probabilities, as a share of what is allowed."""
        rows = {
            name: json.loads((host.root / folder / "expected.json").read_text())["score"][0]
            for name, folder in [(None, BASE.folder), *ADAPTERS.items()]
        }
        echo = {"prompt_logprobs": True, "top_logprobs": 3, "max_new_tokens": 1}
        requests: list[dict[str, Any]] = [
            {"tokens": [1], "response_format": {"type": "regex", "regex": PATTERN}},
            {"tokens": [1], "logit_bias": {FAVOURED: 100}, "max_new_tokens": 4},
            *({"tokens": row["tokens"], "adapter": name, **echo} for name, row in rows.items()),
        ]
        masked, biased, *scored = host.llmc(
            *("run", self.artifacts[0].path, "--weights", BASE.folder),
            *(f"--adapter={name}={folder}" for name, folder in ADAPTERS.items()),
            *("--input", host.write_lines(requests)),
        )
        if not re.fullmatch(PATTERN, masked["text"]):
            raise Failed(f"{masked['text']!r} does not match {PATTERN}")
        if biased["tokens"] != [FAVOURED] * 4:
            raise Failed(f"a bias for token {FAVOURED} gave {biased['tokens']}")
        errors = []
        for answer, row in zip(scored, rows.values(), strict=True):
            *of_prompt, last = answer["logprobs"]
            if answer["top_logprobs"][-1][0] != [*answer["tokens"], last]:
                raise Failed("the greedy token is not the first of its top_logprobs")
            errors += [abs(a - b) for a, b in zip(of_prompt, row["logprobs"], strict=True)]
        if not all(error <= F32_TOLERANCE for error in errors):
            raise Failed(f"log-probabilities are off by {max(errors):.2g}")
        return float(max(errors) / F32_TOLERANCE)
