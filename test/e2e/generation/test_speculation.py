"""--speculate on the CPU."""

import json

from harness import NEW_TOKENS, Fixture, for_each
from serving.server import ServerTest

from generation.checks import STATEFUL
from generation.speculation import LLAMA, OTHER, SETTINGS, SpeculationTest


@for_each([*STATEFUL, Fixture("deepseek-v3"), Fixture("gpt-oss")])
class Speculation(SpeculationTest):
    def check_the_references_tokens(self, fixture: Fixture) -> None:
        artifact = self.compile(fixture)
        self.assert_tokens(artifact, fixture, "--speculate", "ngram")
        self.assert_tokens(artifact, fixture, "--speculate", artifact, "--draft-tokens", 4)
        # Nearly all of these are rejected, on both sides.
        wrong = self.compile(fixture, "--random-weights", name="wrong.llmc")
        self.assert_tokens(artifact, fixture, "--speculate", wrong, "--draft-tokens", 3)

    def test_every_setting_holds_at_each_draft(self) -> None:
        folder = self.chat_model()
        artifact = self.compile(folder)
        plain = self.answers(artifact, SETTINGS)
        for source, count in (("ngram", 5), (self.similar_model(folder), 2), (artifact, 15)):
            got = self.answers(artifact, SETTINGS, "--speculate", source, "--draft-tokens", count)
            drafted, accepted = self.assert_unchanged(got, plain)
            self.assertTrue(0 < accepted < drafted, (source, accepted, drafted))

    def test_a_model_draws_its_own_samples(self) -> None:
        artifact = self.compile(self.chat_model())
        request = {"temperature": 1.5, "repetition_penalty": 1.2, "ignore_eos": True}
        request |= {"logit_bias": {"10": 5}}
        [answer] = self.answers(artifact, [request], "--speculate", artifact, "--draft-tokens", 4)
        # After the first token come five steps of five, and one of four.
        self.assertEqual((answer["drafted_tokens"], answer["accepted_tokens"]), (23, 23))
        self.assertNotIn("drafted_tokens", self.answers(artifact, [request])[0])

    def test_a_mesh_with_adapters_and_a_source_that_drafts(self) -> None:
        folder = self.chat_model()
        artifact = self.compile(folder, "--mesh", "batch=2,model=2")
        requests = [each | extra for each in SETTINGS[:4] for extra in ({}, {"adapter": "other"})]
        named = ("--adapter", f"other={OTHER.folder}")
        got = self.answers(artifact, requests, *named, "--speculate", folder, "--draft-tokens", 3)
        drafted, accepted = self.assert_unchanged(got, self.answers(artifact, requests, *named))
        self.assertTrue(0 < accepted < drafted)

    def test_bench_counts_accepted_tokens(self) -> None:
        artifact = self.compile(LLAMA)
        lengths = ("--prompt-len", 8, "--new-tokens", 1 + NEW_TOKENS)
        [report] = self.lines(
            "bench", artifact, *lengths, "--speculate", artifact, "--draft-tokens", 3
        )
        self.assertEqual((report["drafted_tokens"], report["accepted_tokens"]), (18, 18))
        self.assertAlmostEqual(report["decode_tokens_per_s"] * report["decode_step_ms"], 4000, 2)

    def test_what_cannot_draft_is_refused_by_name(self) -> None:
        folder = self.chat_model()
        run = ("run", self.compile(folder), "--prompt", "a", "--speculate")
        wider = self.copy(LLAMA, "wider")
        self.edit_json(wider / "config.json", vocab_size=120)
        self.assert_refused(["wider", "120", "101"], *run, wider, "--random-weights")
        self.assert_refused(["draft model", "vocabulary", "token"], *run, LLAMA.folder)
        sharded = self.compile(folder, "--mesh", "model=2", name="sharded.llmc")
        self.assert_refused(["draft model", "model=2"], *run, sharded)
        self.assert_refused(["--speculate", "ngrams"], *run, "ngrams")
        self.assert_refused(["draft model", "ngrams"], *run, "ngrams", program="llmc-run")
        self.assert_refused(["--draft-tokens", "15"], *run, "ngram", "--draft-tokens", 16)
        self.assert_refused(["--draft-tokens", "--speculate"], *run[:-1], "--draft-tokens", 2)


class Serving(ServerTest):
    def test_the_server_drafts_and_counts(self) -> None:
        artifact, row = self.compile(LLAMA), LLAMA.expected["generate"][0]
        server = self.serve(artifact, "--speculate", artifact, "--draft-tokens", 3)
        body = {"prompt": row["prompt"], "max_tokens": NEW_TOKENS, "temperature": 0}
        _, reply = server.ask("/v1/completions", body | {"return_token_ids": True})
        self.assertEqual(reply["choices"][0]["token_ids"], row["greedy"], json.dumps(reply))
        for kind in ("draft", "accepted"):
            self.assertEqual(server.metric(f"spec_decode_num_{kind}_tokens_total"), 17)
