"""A switch changes the kernels, and never the answers."""

from harness import EXAMPLE, Fixture, LlmcTest, for_each


@for_each(map(Fixture, ("gpt2", "llama-linear-biases", "gemma2", "qwen3-moe")))
class Switches(LlmcTest):
    def assert_same_with(self, fixture: Fixture, switch: str) -> int:
        """Returns the dispatches that the switch adds to a decode step."""
        artifact = self.compile(fixture, switch)
        self.assert_scores(artifact, fixture)
        self.assert_tokens(artifact, fixture)
        plain = self.compile(fixture, name="plain.llmc")
        return int(self.inspect(artifact)["dispatches"] - self.inspect(plain)["dispatches"])

    def check_rope(self, fixture: Fixture) -> None:
        added = self.assert_same_with(fixture, "--no-rope-fusion")
        self.assertEqual(added > 0, fixture.name != "gpt2")

    def check_bias_activation(self, fixture: Fixture) -> None:
        self.assertGreater(self.assert_same_with(fixture, "--no-bias-activation-fusion"), 0)

    def check_projection_merging(self, fixture: Fixture) -> None:
        self.assertGreater(self.assert_same_with(fixture, "--no-projection-merging"), 0)

    def check_residual_norm(self, fixture: Fixture) -> None:
        self.assertGreater(self.assert_same_with(fixture, "--no-residual-norm-fusion"), 0)

    def check_all_fusion(self, fixture: Fixture) -> None:
        self.assertGreater(self.assert_same_with(fixture, "--no-fusion"), 0)

    def check_tuned_matmuls(self, fixture: Fixture) -> None:
        self.assert_same_with(fixture, "--no-tuned-products")
        switched, plain = (
            self.inspect(self.scratch / f"{name}.llmc") for name in ("model", "plain")
        )
        self.assertNotEqual(switched["routines"], plain["routines"])


class HandWrittenModel(LlmcTest):
    def assert_matches_reference(self, *switches: str) -> None:
        fixture = Fixture("parallel-block")
        artifact = self.compile(EXAMPLE, "--weights", fixture.folder, *switches)
        self.assert_scores(artifact, fixture)
        self.assert_tokens(artifact, fixture)

    def test_tuned_road(self) -> None:
        self.assert_matches_reference()

    def test_general_road(self) -> None:
        self.assert_matches_reference("--no-fusion", "--no-tuned-products")
