"""Sharded CUDA artifacts, with their collectives inside the graphs."""

import os
import unittest

from generation.checks import LLAMA, PAGE, mixed_requests
from harness import Fixture
from training_harness import TrainingTest

from ranks.checks import RanksTest

ARCH = ("--arch", "sm_90")
FSDP = ("--mesh", "batch=2,model=2", "--layout", "fsdp")


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class Cuda(RanksTest, TrainingTest):
    def setUp(self) -> None:
        super().setUp()
        self.environment |= {"LLMC_SHARE_GPUS": "1"}

    def test_generation_over_replicas_that_gather_their_weights(self) -> None:
        requests = mixed_requests([1, 7, 15, 16, 17, 31, 33], new_tokens=PAGE // 4, seed=4)
        alone = self.answers(self.compile(LLAMA), requests)
        artifact = self.compile(LLAMA, *ARCH, *FSDP, target="cuda")
        self.assert_same_but_for_ties(artifact, requests, alone)
        self.assert_decode_traffic_is_predicted(artifact)

    def test_training_with_gradients_reduced_beside_the_backward_pass(self) -> None:
        self.assert_trains("full", LLAMA, *ARCH, *FSDP, target="cuda")

    def test_training_with_an_idle_replica(self) -> None:
        self.assert_trains(
            "lora", LLAMA, *ARCH, "--mesh", "batch=3", "--max-batch", 3, target="cuda"
        )

    def test_stages(self) -> None:
        requests = mixed_requests([1, 7, 15, 16, 17, 31, 33], new_tokens=PAGE // 4, seed=4)
        alone = self.answers(self.compile(LLAMA), requests)
        artifact = self.compile(LLAMA, *ARCH, "--mesh", "stage=2,model=2", target="cuda")
        self.assert_same_but_for_ties(artifact, requests, alone)
        gpt2 = Fixture("gpt2-erf-scaled")
        self.assert_trains("full", gpt2, *ARCH, "--mesh", "stage=3", target="cuda")

    def test_experts(self) -> None:
        mixtral, flags = Fixture("mixtral"), (*ARCH, "--mesh", "expert=2")
        self.assert_tokens(self.compile(mixtral, *flags, target="cuda"), mixtral)
        self.assert_trains("full", mixtral, *flags, target="cuda")

    def test_ranks_take_a_gpu_each_or_share_one_only_when_told_to(self) -> None:
        artifact = self.compile(LLAMA, *ARCH, "--mesh", "model=2", target="cuda")
        self.environment |= {"LLMC_SHARE_GPUS": "", "CUDA_VISIBLE_DEVICES": "0"}
        causes = ["2 ranks run on this host", "1 GPU;", "LLMC_SHARE_GPUS=1"]
        self.assert_refused(causes, "run", artifact, "--input", self.requests([[1]]))
        self.environment |= {"LLMC_STANDIN_GPUS": "2"}
        self.assert_scores(artifact, LLAMA)

    def test_an_error_has_nccls_own_reason(self) -> None:
        artifact = self.compile(LLAMA, *ARCH, "--mesh", "model=2", target="cuda")
        self.environment |= {"NCCL_SOCKET_IFNAME": "absent0"}
        causes = ["NCCL says", "no socket interface was found"]
        self.assert_refused(causes, "run", artifact, "--input", self.requests([[1]]))
