"""Drafts change no token of the tiny models' answers."""

from dataclasses import dataclass

from gpu_check.host import Host, Word
from gpu_check.model import Failed
from gpu_check.parity import Case, Parity


@dataclass
class Speculation(Parity):
    def compare(self, host: Host, case: Case) -> float:
        """A model that drafts for itself is nearly always right, and n-grams seldom are."""
        expected = self.expected(host, case)
        itself = case.artifact(self.architecture).path
        sources: list[tuple[Word, int]] = [("ngram", 3), (itself, 1), (itself, 15)]
        for source, drafts in sources:
            flags = ("--speculate", source, "--draft-tokens", drafts)
            answers = host.llmc(*case.generation(host, self.architecture, expected), *flags)
            if source == itself and not any(answer["accepted_tokens"] for answer in answers):
                raise Failed(f"with {drafts} drafts a step, the model accepted none of its own")
            self.judge_greedy(host, case, expected, answers)
        return super().compare(host, case)
