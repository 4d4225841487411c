"""Offloading on a GPU, or on the stand-in for its driver, which reports races between streams."""

import os
import unittest

from harness import Fixture
from training_harness import LLAMA, TrainingTest

GPT2 = Fixture("gpt2")
IN_USE = ("--arch", "sm_90", "--placement", "cpu")


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class Cuda(TrainingTest):
    def host_share(self) -> float:
        return float(self.inspect(self.scratch / "model.llmc")["placement"]["host_share_of_update"])

    def test_serving(self) -> None:
        artifact = self.compile(LLAMA, *IN_USE, target="cuda")
        self.assert_scores(artifact, LLAMA)
        self.assert_tokens(artifact, LLAMA)

    def test_the_host_and_the_device_share_the_update_of_kept_weights(self) -> None:
        whole = self.inspect(self.compile_for("full", GPT2))["placement"]["model_bytes_on_device"]
        flags = ("--arch", "sm_90", "--placement", "const", "--device-memory", f"{whole * 2 // 3}B")
        self.assert_trains("full", GPT2, *flags, "--max-batch", 2, target="cuda")
        self.assertTrue(0 < self.host_share() < 1)

    def test_each_site_of_the_update_in_bf16(self) -> None:
        for site, share in (("host", 1), ("device", 0)):
            flags = (*IN_USE, "--offloaded-update", site)
            self.assert_trains_in_bf16("lora", LLAMA, *flags, target="cuda")
            self.assertEqual(self.host_share(), share)

    def test_a_plan_beyond_the_hosts_memory_is_refused_before_loading(self) -> None:
        config = self.scratch / "config.json"
        config.write_text((GPT2.folder / "config.json").read_text())
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        layer_bytes = 16 * 12 * 2048**2
        layers = memory // layer_bytes + 1
        self.edit_json(config, n_embd=2048, n_head=16, n_inner=None, n_layer=layers)
        sizes = ("--random-weights", "--train", "full", "--max-batch", 1, "--max-seq-len", 8)
        artifact = self.compile(config, *IN_USE, *sizes, target="cuda")
        self.assert_refused(["host memory", "--device-memory"], "bench", artifact)
