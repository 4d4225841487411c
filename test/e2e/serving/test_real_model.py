"""SmolLM2-135M through the server. Run it by hand, in a Python with lm-eval[api] and PyTorch.

It downloads the model.
"""

import json
import unittest
from importlib.util import find_spec
from pathlib import Path

import jsonschema

from serving.checks import PERSON, ClientTest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {
    **{"France": "Paris", "Peru": "Lima", "Australia": "Canberra", "Türkiye": "Ankara"},
    **{"Kenya": "Nairobi", "Iceland": "Reykjavík", "Bhutan": "Thimphu", "Brazil": "Brasília"},
    **{"Nigeria": "Abuja", "Palau": "Ngerulmud", "Chad": "N'Djamena", "Japan": "Tokyo"},
}
WORD = {"type": "string", "maxLength": 20}
SCHEMAS = [
    PERSON,
    {"type": "array", "items": WORD, "minItems": 2, "maxItems": 3},
    {"enum": ["sí", "no", 'a "quote"', 3.5]},
    {
        "$defs": {"day": {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"}},
        "properties": {
            "days": {"type": "array", "items": {"$ref": "#/$defs/day"}, "maxItems": 2},
            "note": {"anyOf": [WORD, {"type": "null"}]},
        },
        "required": ["days", "note"],
        "additionalProperties": False,
    },
    {
        "type": "object",
        "properties": {"who": PERSON, "share": {"type": "number", "minimum": 0, "maximum": 1}},
        "required": ["who", "share"],
    },
]


def tasks_on(data: Path) -> list[dict]:
    """One of each kind of request that lm-eval makes."""
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
        "doc_to_text": "The capital of {{country}} is",
        "doc_to_target": " {{capital}}",
    }
    kinds = {
        "multiple_choice": {"doc_to_choice": "choices", "doc_to_target": "answer"},
        "loglikelihood": {},
        "loglikelihood_rolling": {"doc_to_target": "{{capital}} lies in {{country}}."},
        "generate_until": {"generation_kwargs": {"until": ["."], "max_gen_toks": 8}},
    }
    return [common | {"task": kind, "output_type": kind} | own for kind, own in kinds.items()]


@unittest.skipUnless(find_spec("lm_eval"), "this Python lacks lm-eval")
class RealModel(ClientTest):
    def setUp(self) -> None:
        from huggingface_hub import snapshot_download

        super().setUp()
        self.folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])

    def test_sampled_answers_fit_their_schemas(self) -> None:
        client = self.connect(self.serve(self.folder, program="llmc"))
        for schema in SCHEMAS:
            reply = client.chat.completions.create(
                model="",
                messages=[{"role": "user", "content": f"Make up an example of {schema}"}],
                response_format={"type": "json_schema", "json_schema": {"schema": schema}},
                **{"temperature": 1, "seed": 1, "n": 20},
            )
            self.assertEqual([choice.finish_reason for choice in reply.choices], ["stop"] * 20)
            for choice in reply.choices:
                jsonschema.validate(json.loads(choice.message.content), schema)

    def test_lm_eval_gets_the_scores_of_transformers(self) -> None:
        import lm_eval

        cities = list(CAPITALS.values())
        data = self.requests(
            {"country": country, "capital": city, "choices": cities, "answer": cities.index(city)}
            for country, city in CAPITALS.items()
        )
        url = self.serve(self.folder, "--dtype", "f32", program="llmc").url + "/completions"
        got, wanted = (
            lm_eval.simple_evaluate(
                kind, how, tasks_on(data), batch_size=8, device="cpu", bootstrap_iters=0
            )
            for kind, how in (
                ("local-completions", {"base_url": url, "model": self.folder}),
                ("hf", {"pretrained": self.folder, "dtype": "float32"}),
            )
        )
        for task, scores in wanted["results"].items():
            for name, score in scores.items():
                if isinstance(score, float):
                    self.assertAlmostEqual(got["results"][task][name], score, delta=1e-4 * score)
        texts = (
            [row["filtered_resps"] for row in run["samples"]["generate_until"]]
            for run in (got, wanted)
        )
        self.assertEqual(*texts)
