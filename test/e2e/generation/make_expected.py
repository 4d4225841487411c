"""Writes expected.json: what transformers generates from the llama fixture under many settings.

usage: python test/e2e/generation/make_expected.py      (needs torch and transformers)
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers

HERE = Path(__file__).resolve().parent
CHECKPOINT = HERE.parents[1] / "fixtures/llama"
JITTER = 5e-4
DRAWS = 20_000
EOS = {"eos_token_id": [3, 14, 15, 35, 65, 89, 92]}

Json = dict[str, Any]

SEARCHES: list[Json] = [
    {"repetition_penalty": 1.7},
    {"repetition_penalty": 0.6},
    {"stop": ["a", "e", "X"]},
    {"num_beams": 2, "repetition_penalty": 1.7},
    {"num_beams": 4, "stop": ["a", "e", "X"]},
    *({"num_beams": 3, "length_penalty": power, **EOS} for power in (-1, 0, 0.5, 2)),
    *({"num_beams": 3, "early_stopping": rule, **EOS} for rule in (True, False, "never")),
    {"min_new_tokens": 15, **EOS},
    {"min_new_tokens": 9, "num_beams": 3, **EOS},
    {"suppress_tokens": list(range(0, 101, 3))},
    {"begin_suppress_tokens": list(range(0, 101, 2))},
    {"bad_words_ids": [[a, b] for a in range(0, 101, 9) for b in range(0, 101, 7)] + [[50]]},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 2},
    {"no_repeat_ngram_size": 2, "num_beams": 2},
]
SAMPLERS: list[Json] = [
    {"max_new_tokens": 1, "temperature": 3.0},
    {"max_new_tokens": 1, "temperature": 1.8, "top_k": 12, "top_p": 0.8},
    {"max_new_tokens": 1, "temperature": 1.3, "top_k": 0, "min_p": 0.05, "repetition_penalty": 3.0},
    {"max_new_tokens": 2, "temperature": 1.0, "top_k": 3},
    {"max_new_tokens": 2, "temperature": 2.0, "top_k": 12, "num_beams": 2},
    {"max_new_tokens": 1, "temperature": 2.0, "top_k": 5, "suppress_tokens": list(range(60))},
]
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role[0] | upper }}:{{ turn.content }};{% endfor %}"
    "{% if add_generation_prompt %}A:{% endif %}"
)
MESSAGES = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "the cat"}]


class Oracle:
    def __init__(self) -> None:
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            CHECKPOINT, dtype=torch.float32
        )
        self.tokenizer: Any = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(CHECKPOINT / "tokenizer.json"), chat_template=TEMPLATE
        )

    def generate(self, request: Json, copies: int = 1, jitter: float = 0) -> list[list[int]]:
        flags = dict(request)
        ids = torch.tensor([flags.pop("tokens")] * copies)
        if "stop" in flags:
            flags |= {"stop_strings": flags.pop("stop"), "tokenizer": self.tokenizer}
        if "length_penalty" in flags:
            flags["length_penalty"] = float(flags["length_penalty"])
        output = self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample="temperature" in flags,
            pad_token_id=0,
            logits_processor=[lambda _, scores: scores + jitter * torch.randn(scores.shape)],
            **flags,
        )
        return list(output[:, ids.shape[1] :].tolist())

    def search(self, settings: Json, length: int) -> Json:
        """Draws prompts until one has no near tie, and each setting changes its answer."""
        while True:
            prompt = torch.randint(self.model.config.vocab_size, (length,)).tolist()
            request = {"tokens": prompt, "max_new_tokens": 24, **settings}
            [answer] = self.generate(request)
            # False is the default, so its case is held apart from True.
            opposites = [
                request | {key: True} if value is False else without(request, key)
                for key, value in settings.items()
            ]
            if self.generate(request, jitter=JITTER) == [answer] and all(
                self.generate(other) != [answer] for other in opposites
            ):
                return {"request": request, "tokens": answer}

    def sample(self, settings: Json) -> Json:
        request = {"tokens": [5, 77, 23, 41], **settings}
        answers = (row for _ in range(10) for row in self.generate(request, DRAWS // 10))
        counts = Counter(" ".join(map(str, row)) for row in answers)
        return {"request": request, "counts": dict(counts.most_common())}

    def chat(self) -> Json:
        text = self.tokenizer.apply_chat_template(
            MESSAGES, add_generation_prompt=True, tokenize=False
        )
        request = {"tokens": self.tokenizer.encode(text), "max_new_tokens": 12}
        [answer] = self.generate(request)
        assert self.generate(request, jitter=JITTER) == [answer]
        reply = self.tokenizer.decode(answer)
        return {"template": TEMPLATE, "messages": MESSAGES, "tokens": answer, "text": reply}


def without(request: Json, key: str) -> Json:
    return {name: value for name, value in request.items() if name != key}


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    oracle = Oracle()
    sections = {
        "made_with": [f"transformers {transformers.__version__}, torch {torch.__version__}, f32"],
        "searches": [oracle.search(each, 13 + place % 6) for place, each in enumerate(SEARCHES)],
        "samplers": [oracle.sample(each) for each in SAMPLERS],
        "chats": [oracle.chat()],
    }
    lists = (
        f' "{name}": [\n' + ",\n".join(f"  {json.dumps(row)}" for row in rows) + "\n ]"
        for name, rows in sections.items()
    )
    (HERE / "expected.json").write_text("{\n" + ",\n".join(lists) + "\n}\n")


if __name__ == "__main__":
    main()
