"""Drafts change no answer, on any target."""

from pathlib import Path

from harness import TOLERANCE, Fixture, Json, LlmcTest, Word
from serving.server import END, teach_to_chat

LLAMA = Fixture("llama")
# The same model with another adapter's changes is right only some of the time.
OTHER = Fixture("adapters/llama-other")
SAMPLED = {"temperature": 0.9, "top_k": 20, "top_p": 0.9}
SCHEMA = {"type": "array", "items": {"enum": ["abab", "aaaa", 1212]}, "minItems": 3, "maxItems": 4}
SETTINGS = [
    {},
    SAMPLED | {"logprobs": True, "top_logprobs": 2},
    {"repetition_penalty": 1.3, "logprobs": True},
    {"frequency_penalty": 0.4, "presence_penalty": -0.7, "logprobs": True},
    SAMPLED | {"logit_bias": {"10": 4, "11": 4}, "stop": ["aab"]},
    {"logit_bias": {"10": 9, "11": 9, "12": 8}, "no_repeat_ngram_size": 4},
    {"logit_bias": {str(END): 5}, "min_new_tokens": 7, "bad_words_ids": [[10, 10], [11]]},
    {"response_format": {"type": "regex", "regex": "(ab|cd){9}"}},
    SAMPLED
    | {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
    | {"repetition_penalty": 1.1, "frequency_penalty": 0.1},
    {"num_beams": 2},
]


class SpeculationTest(LlmcTest):
    def chat_model(self) -> Path:
        folder = self.copy(LLAMA)
        teach_to_chat(folder)
        return folder

    def similar_model(self, folder: Path) -> Path:
        merged = self.scratch / "merged"
        self.llmc("merge", folder, "--adapter", OTHER.folder, "-o", merged)
        return self.compile(merged, name="draft.llmc")

    def answers(self, artifact: Path, requests: list[Json], *flags: Word) -> list[Json]:
        path = self.requests(
            {"prompt": "abab cdcd abab", "seed": 5, "max_new_tokens": 30} | each
            for each in requests
        )
        return self.lines("run", artifact, "--input", path, *flags)

    def assert_unchanged(self, got: list[Json], plain: list[Json]) -> tuple[int, int]:
        """Returns the drafted and the accepted tokens."""
        for place, (answer, wanted) in enumerate(zip(got, plain, strict=True)):
            for key in ("tokens", "text", "finish_reason"):
                self.assertEqual(answer[key], wanted[key], f"request {place}")
            for pair in zip(answer.get("logprobs", []), wanted.get("logprobs", []), strict=True):
                self.assertAlmostEqual(*pair, delta=TOLERANCE)
        return sum(a["drafted_tokens"] for a in got), sum(a["accepted_tokens"] for a in got)
