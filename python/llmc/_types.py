"""The values that go in and come out."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Required, TypedDict

PathLike = str | os.PathLike[str]


class Error(Exception):
    """llmc refused a model, a prompt or a setting, or could not run."""


class Message(TypedDict, total=False):
    """The chat template gets any other key too."""

    role: Required[str]
    content: str | Sequence[Mapping[str, Any]] | None
    reasoning: str | None
    reasoning_content: str | None
    tool_calls: Sequence[Mapping[str, Any]] | None
    tool_call_id: str
    name: str


class Conversation(TypedDict, total=False):
    messages: Required[Sequence[Message]]
    tools: Sequence[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None


# Text, token ids, or a conversation for the checkpoint's chat template.
Prompt = str | Sequence[int] | Sequence[Message] | Conversation


class Step(TypedDict, total=False):
    """A line of `llmc train --json`. That of a held-out loss has only the first two."""

    step: int
    eval_loss: float
    loss: float
    lr: float
    grad_norm: float
    tokens: int
    tokens_per_s: float
    flops_per_s: float
    mfu: float | None


class Settings(TypedDict, total=False):
    """As in transformers. One that is left out, or None, is the checkpoint's own."""

    max_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    num_beams: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    seed: int | None
    stop: str | Sequence[str] | None
    eos_token_id: int | Sequence[int] | None
    ignore_eos: bool | None
    min_new_tokens: int | None
    suppress_tokens: Sequence[int] | None
    begin_suppress_tokens: Sequence[int] | None
    bad_words_ids: Sequence[Sequence[int]] | None
    no_repeat_ngram_size: int | None
    logprobs: bool | None
    top_logprobs: int | None
    prompt_logprobs: bool | None
    frequency_penalty: float | None
    presence_penalty: float | None
    logit_bias: Mapping[int, float] | None
    response_format: Mapping[str, Any] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    adapter: str | None
    reuse_prefix: bool | None
    cache_salt: str | None


@dataclass(frozen=True)
class ModelInfo:
    name: str
    target: str
    parameters: int
    vocabulary: int
    max_batch: int
    max_seq_len: int
    rank: int
    ranks: int


@dataclass(frozen=True)
class Piece:
    """More of an answer. Its text is whole characters, and may be empty."""

    tokens: list[int]
    text: str
    logprobs: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Completion:
    prompt_tokens: list[int]
    tokens: list[int]
    text: str | None  # None without a tokenizer.
    finish_reason: Literal["eos", "stop", "length"]
    logprobs: list[float] = field(default_factory=list)  # Of each new token, if asked for.
    # Equal answers stay equal, whether or not their prompts were reused.
    cached_tokens: int = field(default=0, compare=False)
    top_logprobs: list[dict[int, float]] = field(default_factory=list)  # For each of `logprobs`.
    # The reply to a conversation, as its next turn: its content, reasoning and tool calls.
    message: Message | None = None


@dataclass(frozen=True)
class Score:
    tokens: list[int]
    logprobs: list[float]  # Of each token after the first, or of a completion's.

    @property
    def perplexity(self) -> float:
        """NaN for a prompt of one token."""
        try:
            return math.exp(-sum(self.logprobs) / len(self.logprobs)) if self.logprobs else math.nan
        except OverflowError:
            return math.inf
