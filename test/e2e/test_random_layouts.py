"""Any valid layout gives right answers: seeded random ones are held to the references."""

import json
import math
import os
import random
import re
import struct

from harness import Fixture
from training_harness import WITH_ADAPTERS, TrainingTest

# LLMC_LAYOUT_SEEDS=100:200 tries others.
SEEDS = range(*map(int, os.environ.get("LLMC_LAYOUT_SEEDS", "0:9").split(":")))
FAMILIES = [
    Fixture(name)
    for name in ("llama", "gpt2", "mixtral", "qwen3", "gemma2", "qwen2", "qwen3-moe", "gemma")
]
EVEN_MESHES = [{"model": 2}, {"model": 4}, {"batch": 2, "model": 2}, {"x": 2, "y": 2}]
MESHES_FOR_THREE_HEADS = [{"model": 3}, {"batch": 2, "model": 3}]


class RandomLayouts(TrainingTest):
    def weights_of(self, fixture):
        """Stored shapes by name, as the model spells it. Experts are one stack."""
        header = {}
        for path in fixture.folder.glob("*.safetensors"):
            with path.open("rb") as file:
                header |= json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        text = self.llmc("import", fixture.folder)
        weights = {}
        for name, sizes in re.findall(r'weight "([^"]+)".*: tensor<([\dx]+)xf32>', text):
            pattern = re.escape(name).replace(r"\{layer\}", r"\d+").replace(r"\{expert\}", r"\d+")
            stored = [key for key in header if re.fullmatch(pattern, key)]
            shape = header[stored[0]]["shape"]
            if "{expert}" in name:
                shape = [int(sizes.split("x")[0]), *shape]
            layers = sorted({re.findall(r"\d+", key)[0] for key in stored if "{layer}" in name})
            weights[name] = (shape, layers)
        return weights

    def draw(self, generator, fixture):
        config = json.loads((fixture.folder / "config.json").read_text())
        heads = config.get("num_attention_heads") or config["n_head"]
        meshes = MESHES_FOR_THREE_HEADS if heads == 3 else EVEN_MESHES
        mesh = generator.choice([each for each in meshes if heads % each.get("model", 4) == 0])

        if math.prod(mesh.values()) <= 3 and generator.random() < 0.7:
            mesh = mesh | {"stage": 2}
        if "num_experts_per_tok" in config and generator.random() < 0.7:
            mesh = {"expert": 2, generator.choice(["batch", "stage", "model"]): 2}

        def spread(shape):
            dimensions = [[] for _ in shape]
            for axis in mesh:
                if axis == "expert" and len(shape) == 3 and generator.random() < 0.8:
                    dimensions[0].append(axis)
                    continue
                if axis == "stage":
                    continue
                place = generator.randrange(len(shape) + 1)
                if place == len(shape):
                    continue
                ranks = math.prod(mesh[each] for each in [*dimensions[place], axis])
                pads = shape[place] == config["vocab_size"] and "batch" not in mesh
                if shape[place] % ranks == 0 or pads:
                    dimensions[place].append(axis)
            return dimensions

        layout = {}
        for name, (shape, layers) in self.weights_of(fixture).items():
            if len(shape) == 1 and generator.random() < 0.7:
                continue
            apart = layers and generator.random() < 0.2
            for layer in layers if apart else [r"\d+"]:
                pattern = re.escape(name).replace(r"\{layer\}", layer).replace(r"\{expert\}", ".*")
                layout[pattern] = spread(shape)
        path = self.scratch / "layout.json"
        path.write_text(json.dumps(layout))
        text = ",".join(f"{axis}={size}" for axis, size in mesh.items())
        switches = ["--no-fusion"] if generator.random() < 0.2 else []
        flags = ("--mesh", text, "--layout", path, *switches)
        return flags, f"{fixture.name} {text} {switches} {json.dumps(layout)}"

    def test_inference(self):
        for seed in SEEDS:
            fixture = FAMILIES[seed % len(FAMILIES)]
            flags, description = self.draw(random.Random(seed), fixture)
            with self.subTest(seed=seed, layout=description):
                artifact = self.compile(fixture, *flags)
                self.assert_scores(artifact, fixture)
                self.assert_tokens(artifact, fixture, "--temperature", 0)

    def test_training(self):
        for seed in SEEDS:
            generator = random.Random(f"training {seed}")
            kind = "lora" if seed % 3 == 2 else "full"
            fixture = generator.choice(WITH_ADAPTERS) if kind == "lora" else FAMILIES[seed % 8]
            flags, description = self.draw(generator, fixture)
            recompute = generator.choice(["none", "full"])
            with self.subTest(seed=seed, kind=kind, recompute=recompute, layout=description):
                self.assert_trains(kind, fixture, *flags, "--recompute", recompute)
