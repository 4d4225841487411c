"""The checks of tools/gpu-check that need PyTorch pass in a rehearsal, and see planted faults."""

import json
import re
import sys
import unittest
from importlib.util import find_spec
from pathlib import Path

from gpu_check_harness import UNHURRIED, GpuCheckTest
from harness import ROOT

sys.path.append(str(ROOT / "tools"))
from gpu_check.parts import select_parts  # noqa: E402

HAS_TORCH = all(find_spec(name) for name in ("torch", "transformers", "peft"))


@unittest.skipUnless(HAS_TORCH, "needs torch, transformers and peft")
class PlantedFaults(GpuCheckTest):
    def plant(self, check: str, **changes: object) -> Path:
        """Packs a check, and swaps its sm_90a model for one with a changed config."""
        root = self.pack("--rehearse", "--only", check)
        [part] = select_parts([], [check], rehearsal=True)
        artifact = part.checks[0].artifacts[-1]
        config = self.scratch / "config.json"
        config.write_text(json.dumps({**artifact.source, **changes}))
        flags = ("--target", "cuda", "--arch", artifact.architecture, *artifact.flags)
        # A model that remembers the changed config would refuse the weights.
        model = self.scratch / "planted.mlir"
        model.write_text(re.sub(r'config = "[^"]*", ', "", self.llmc("import", config)))
        self.llmc("compile", model, "-o", root / artifact.path, *flags)
        return root

    def assert_sees(self, root: Path, *errors: str) -> None:
        row = self.assert_run(root, 1, "FAILED", "1 of 2 models failed: sm_90a", *UNHURRIED)
        self.assertEqual(list(row["figures"]), ["sm_90"])
        for error in errors:
            self.assertRegex(row["summary"], error)

    def test_a_model_that_forgets_the_start_of_a_long_prompt(self) -> None:
        root = self.plant("llama-3.2-1b at real size", model_type="mistral", sliding_window=1800)
        self.assert_sees(root, "token after the long prompt", "score of the long prompt")

    def test_a_train_step_with_a_wrong_attention_scale(self) -> None:
        root = self.plant("gpt2 train step", scale_attn_weights=False)
        self.assert_sees(root, r"the gradient of \S+c_attn.weight is off")
