"""Records what transformers' AutoTokenizer makes of the tokenizers here, under other settings."""

import json
import tempfile
from pathlib import Path

from transformers import AutoTokenizer

FOLDER = Path(__file__).parent / "tokenizers"
TEXTS = [
    "The cat's 1234 cafe\u0301s,  你好 🙂\n",
    " a</s>b </s> c<s>d",
    "<new> x <|tool|> y<new>z <pad><mask> <old> <img>",
    "a <|endoftext|> b<|im_end|> <eos>c",
]
TEMPLATE = "{{ bos_token }},{{ eos_token }},{{ unk_token }},{{ pad_token }},{{ image_token }}"


def token(content, **flags):
    plain = dict(lstrip=False, rstrip=False, normalized=False, single_word=False, special=True)
    return {"content": content} | plain | flags


def own_tokens(style):
    added = json.loads((FOLDER / f"{style}.json").read_text(encoding="utf-8"))["added_tokens"]
    return {str(entry.pop("id")): entry for entry in added}


def case(name, style, model_type, class_name=None, files=None, **settings):
    settings |= {"tokenizer_class": class_name} if class_name else {}
    files = (files or {}) | {"tokenizer_config.json": settings}
    files |= {"config.json": {"model_type": model_type}} if model_type else {}
    return {"name": name, "style": style, "files": files}


def mistral_regex(name, style, version, fillers=100_000):
    """The setting counts only for a large vocabulary, so that gets tokens which no text has."""
    given = case(name, style, "mistral", PLAIN, fix_mistral_regex=True) | {"fillers": fillers}
    given["files"]["config.json"]["transformers_version"] = version
    return given


LLAMA, PLAIN = "LlamaTokenizer", "PreTrainedTokenizerFast"
NEW = {"9001": token("<|tool|>", special=False, lstrip=True), "9000": token("<new>", rstrip=True)}
OLDER = {
    "added_tokens.json": {"<new>": 9001, "<old>": 9000},
    "special_tokens_map.json": {
        "pad_token": {"content": "<pad>", "lstrip": True},
        "eos_token": "<new>",
        "additional_special_tokens": ["<|tool|>"],
    },
}
CASES = [
    case("LlamaWithoutClass", "llama2", "llama"),
    case("Llama", "llama2", "llama", LLAMA),
    case("LlamaLegacy", "llama2", "llama", LLAMA + "Fast", legacy=True),
    case("LlamaNoPrefix", "llama2", "llama", LLAMA, add_prefix_space=False, bos_token=None),
    case("LlamaAddsEos", "llama2", "llama", LLAMA, add_bos_token=False, add_eos_token=True),
    case("LlamaByteLevel", "llama3", "llama", LLAMA),
    case("LlamaOlderFiles", "llama2", "llama", LLAMA, OLDER),
    case("LlamaDecoder", "llama2", "llama", LLAMA, OLDER, added_tokens_decoder=NEW),
    case("LlamaAdapter", "llama2", None, LLAMA),
    case("CodeLlama", "llama2", "llama", "CodeLlamaTokenizer"),
    case("MistralDistrustsClass", "llama2", "mistral", LLAMA, legacy=False),
    case("PlainDecoder", "smollm2", "llama", PLAIN, added_tokens_decoder=NEW),
    case("PlainOlderFiles", "llama2", "llama", PLAIN, OLDER),
    case("PlainPrefixSpace", "gpt2", "llama", PLAIN, add_prefix_space=True),
    case(
        "PlainNewFlags",
        "mistral",
        "mistral",
        added_tokens_decoder={"2": token("</s>", lstrip=True, rstrip=True)},
    ),
    case(
        "PlainSpecials",
        "gpt2",
        "llama",
        PLAIN,
        pad_token="<pad>",
        tool_token="<|tool|>",
        image_token="<img>",
        eos_token={"__type": "AddedToken"} | token("<new>", lstrip=True),
        additional_special_tokens=["<old>"],
    ),
    case("NamedExtras", "gpt2", "llama", PLAIN, extra_special_tokens={"image_token": "<img>"}),
    case("SplitSpecials", "llama2", "llama", LLAMA, OLDER, split_special_tokens=True),
    case("Gpt2", "gpt2", "gpt2"),
    case("Gpt2PrefixSpace", "gpt2", "gpt2", add_prefix_space=True, add_bos_token=True),
    case("Gpt2Class", "smollm2", "llama", "GPT2Tokenizer"),
    case("GptNeoX", "llama3", "llama", "GPTNeoXTokenizer"),
    case(
        "Qwen2", "qwen", "qwen2", added_tokens_decoder=own_tokens("qwen") | NEW, eos_token="<new>"
    ),
    case("Qwen2DistrustsClass", "smollm2", "qwen2", LLAMA, add_prefix_space=True),
    case("Qwen3Plain", "smollm2", "qwen3", PLAIN),
    case("Qwen35", "qwen", "qwen3_5_text", "Qwen3_5Tokenizer"),
    case("Qwen35DistrustsClass", "qwen", "qwen3_5_moe", "Qwen2Tokenizer"),
    case("Qwen3Next", "smollm2", "qwen3_next"),
    *(
        case(f"{family.title().replace('_', '')}DistrustsClass", "llama3", family, "GPT2Tokenizer")
        for family in ("glm4_moe", "granitemoehybrid", "ministral3", "olmo3", "phi3")
    ),
    case("Gemma", "gemma", "gemma"),
    case("Gemma3", "gemma", "gemma3"),
    case("GemmaDecoder", "gemma", "gemma2", added_tokens_decoder=own_tokens("gemma") | NEW),
    mistral_regex("MistralRegex", "llama3", "4.50.0"),
    mistral_regex("MistralRegexBeforeByteLevel", "gpt2", "4.50.0"),
    mistral_regex("MistralRegexNewConfig", "llama3", "5.0.0"),
    mistral_regex("MistralRegexSmallVocabulary", "llama3", "4.50.0", fillers=0),
]


def answer(given):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        own = json.loads((FOLDER / f"{given['style']}.json").read_bytes())
        vocabulary = own["model"]["vocab"]
        for index in range(given.get("fillers", 0)):
            vocabulary[f"filler{index}"] = len(vocabulary)
        (folder / "tokenizer.json").write_text(json.dumps(own))
        for file, content in given["files"].items():
            (folder / file).write_text(json.dumps(content))
        tokenizer = AutoTokenizer.from_pretrained(folder)
    cases = []
    for text in TEXTS:
        ids = tokenizer.encode(text)
        decoded = tokenizer.decode(ids, skip_special_tokens=True)
        cases.append({"text": text, "ids": ids, "decoded": decoded})
    chat = [{"role": "user", "content": ""}]
    rendered = tokenizer.apply_chat_template(chat, chat_template=TEMPLATE, tokenize=False)
    return given | {"cases": cases, "template": TEMPLATE, "rendered": rendered}


if __name__ == "__main__":
    lines = [json.dumps(answer(given), ensure_ascii=False) + "\n" for given in CASES]
    (FOLDER / "configs.jsonl").write_text("".join(lines), encoding="utf-8")
