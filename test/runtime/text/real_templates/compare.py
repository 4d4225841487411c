"""Compares llmc's rendering of every *.jinja file under a folder with transformers'.

It fails if llmc renders a conversation differently, renders one that transformers refuses, or
renders less than 98% of those that transformers renders. Where llmc turns content parts or a null
into a string for a template, it must give what transformers makes of that string.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from conversations import CONVERSATIONS, as_strings

Json = dict[str, Any]

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
WRONG = ("different", "only llmc renders")
AS_STRINGS = "equal with the content as strings"
CASES = [(name, prompt) for name in CONVERSATIONS for prompt in (True, False)]
REQUESTS = [CONVERSATIONS[name] | {"add_generation_prompt": prompt} for name, prompt in CASES]


def ask_transformers(sources: list[str]) -> list[list[Json]]:
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)

    def answer(source: str, request: Json) -> Json:
        try:
            text = tokenizer.apply_chat_template(
                request["messages"],
                tools=request.get("tools"),
                chat_template=source,
                add_generation_prompt=request["add_generation_prompt"],
                tokenize=False,
                **request.get("chat_template_kwargs", {}),
            )
        except Exception as error:
            return {"error": str(error)}
        return {"text": text}

    def answers(source: str, request: Json) -> Json:
        plain = as_strings(request)
        other = {} if plain == request else {"as_strings": answer(source, plain)}
        return answer(source, request) | other

    return [[answers(source, request) for request in REQUESTS] for source in sources]


def ask_llmc(program: Path, sources: list[str]) -> list[list[Json]]:
    job = json.dumps({"tokens": TOKENS, "templates": sources, "requests": REQUESTS})
    done = subprocess.run([program], input=job.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def judge(source: str, theirs: Json, ours: Json) -> tuple[str, str]:
    """The outcome, and what to show for it."""
    if "error" in theirs:
        return ("both refuse", "") if "error" in ours else ("only llmc renders", theirs["error"])
    if "error" in ours:
        return "only transformers renders", ours["error"]
    wanted, got = theirs["text"], ours["text"]
    if "strftime_now" in source:  # The two ran at different times.
        wanted, got = (re.sub(r"\d\d:\d\d(:\d\d)?", "TIME", text) for text in (wanted, got))
    if wanted == got:
        return "equal", ""
    at = next((i for i, c in enumerate(wanted) if got[i : i + 1] != c), len(wanted))
    around = slice(max(at - 30, 0), at + 50)
    return "different", f"{wanted[around]!r} became {got[around]!r}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", type=Path, default="build/test/bin/llmc_render_templates")
    parser.add_argument("--answers", type=Path, help="keeps transformers' answers between runs")
    options = parser.parse_args()

    paths = sorted(options.folder.rglob("*.jinja"))
    if not paths:
        parser.error(f"{options.folder} holds no *.jinja file")
    sources = [path.read_text(encoding="utf-8") for path in paths]
    questions = [sources, REQUESTS]
    kept = options.answers and options.answers.exists() and json.loads(options.answers.read_text())
    answers = kept[1] if kept and kept[0] == questions else ask_transformers(sources)
    if options.answers:
        options.answers.write_text(json.dumps([questions, answers]))

    counts: Counter[str] = Counter()
    rows = zip(paths, sources, answers, ask_llmc(options.program, sources), strict=True)
    for path, source, all_theirs, all_ours in rows:
        shown = {"equal", "both refuse", AS_STRINGS}
        for (name, _), theirs, ours in zip(CASES, all_theirs, all_ours, strict=True):
            outcome, detail = judge(source, theirs, ours)
            plain = theirs.get("as_strings")
            if outcome in WRONG and plain and judge(source, plain, ours)[0] == "equal":
                outcome = AS_STRINGS
            counts[outcome] += 1
            if outcome not in shown:
                shown.add(outcome)
                print(f"{path}: {name}: {outcome}: {detail}")
    print(f"{len(paths)} templates:", ", ".join(f"{n} {what}" for what, n in counts.most_common()))
    renderable = counts["equal"] + counts["only transformers renders"]
    wrong = sum(counts[outcome] for outcome in WRONG)
    return int(wrong > 0 or counts["equal"] < 0.98 * renderable)


if __name__ == "__main__":
    sys.exit(main())
