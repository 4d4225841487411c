"""Every fixture gives transformers' answers on the CPU, in each data type."""

from harness import FIXTURES, NEW_TOKENS, Fixture, LlmcTest, for_each


@for_each(FIXTURES)
class Parity(LlmcTest):
    def check_f32(self, fixture: Fixture) -> None:
        # By way of the printed module, so that its text is known to lose nothing.
        self.llmc("import", fixture.folder, "-o", "model.mlir")
        artifact = self.compile("model.mlir")
        self.assertEqual(self.inspect(artifact)["parameters"], fixture.expected["parameters"])
        self.assert_scores(artifact, fixture)
        self.assert_tokens(artifact, fixture)
        self.assert_tokens(artifact, fixture, "--num-beams", 3, answer="beam")

    def check_bf16(self, fixture: Fixture) -> None:
        self.assert_rounded_scores(self.compile(fixture, dtype="bf16"), fixture, "bf16")

    def check_f16(self, fixture: Fixture) -> None:
        self.assert_rounded_scores(self.compile(fixture, dtype="f16"), fixture, "f16")

    def test_generated_matmuls_in_bf16(self) -> None:
        fixture = Fixture("llama-odd")
        artifact = self.compile(fixture, "--no-tuned-products", dtype="bf16")
        self.assert_rounded_scores(artifact, fixture, "bf16")

    def test_text_goes_in_and_comes_out(self) -> None:
        fixture = Fixture("llama")
        text = fixture.expected["text"]
        words = ("--prompt", text["prompt"], "--max-new-tokens", NEW_TOKENS)
        [answer] = self.lines("run", self.compile(fixture), *words)
        self.assertEqual((answer["tokens"], answer["text"]), (text["greedy"], text["text"]))
