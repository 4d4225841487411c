"""Ranks that share out the experts serve and train as one rank does."""

from harness import Fixture
from regularizer_harness import RegularizerTest

from ranks.checks import RanksTest

MIXTRAL = Fixture("mixtral")
MIXTURES = [MIXTRAL, *map(Fixture, ("gpt-oss", "deepseek-v3", "qwen3.5-moe", "gemma4-moe"))]


class Experts(RanksTest, RegularizerTest):
    def test_serving(self) -> None:
        for fixture in MIXTURES:
            with self.subTest(fixture.name):
                artifact = self.compile(fixture, "--mesh", "expert=2")
                self.assert_scores(artifact, fixture)
                self.assert_tokens(artifact, fixture)

    def test_ranks_whose_experts_nobody_chose(self) -> None:
        """One token picks two of four experts."""
        artifact = self.compile(MIXTRAL, "--mesh", "expert=4", "--max-batch", 1)
        self.assert_tokens(artifact, MIXTRAL)
        self.assert_decode_traffic_is_predicted(artifact)

    def test_training(self) -> None:
        for fixture in MIXTURES[:3]:
            with self.subTest(fixture.name):
                self.assert_trains("full", fixture, "--mesh", "expert=2")
        self.assert_trains("full", MIXTRAL, "--mesh", "stage=2,expert=2", "--recompute", "full")
        self.assert_balances("mixtral", "--mesh", "batch=2,expert=2", "--layout", "fsdp")
        self.assert_adapts_experts("mixtral-all-linear", "--mesh", "expert=2,model=2")

    def test_no_rank_repeats_anothers_work_and_a_layer_has_two_sums(self) -> None:
        for phase, sums in ("prefill", 2), ("train", 4):
            work = ("flops", "mixtral-8x7b", "--phase", phase, "--mesh", "expert=8")
            [report] = self.lines(*work)
            experts = report["parts"]["experts"]
            self.assertEqual(experts["executed_flops"], experts["model_flops"])
            wide = [
                each
                for each in report["collectives"]
                if each["scope"].startswith("layers.5.") and each["bytes"] >= 2048 * 1024
            ]
            self.assertEqual([each["bytes"] for each in wide], [2048 * 4096 * 2] * sums)

    def test_refusals(self) -> None:
        words = ("compile", "--target", "cpu", "--mesh")
        self.assert_refused(["expert", "has none"], *words, "expert=2", Fixture("llama").folder)
        self.assert_refused(["3 ranks", "sizes that work"], *words, "expert=3", MIXTRAL.folder)
