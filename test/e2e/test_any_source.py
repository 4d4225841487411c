"""The commands that run a model take any source, and compile it once."""

import json

from harness import NEW_TOKENS, TOLERANCE, Fixture, LlmcTest

LLAMA = Fixture("llama")
ROW = LLAMA.expected["generate"][2]


class AnySource(LlmcTest):
    def setUp(self) -> None:
        super().setUp()
        self.environment["LLMC_CACHE"] = str(self.scratch / "cache")

    def cached(self) -> dict:
        return {path: path.stat().st_ino for path in self.scratch.glob("cache/models/*")}

    def tokens(self, *words) -> list[int]:
        path = self.requests([ROW["prompt"]])
        return self.lines("run", *words, "--input", path, "--max-new-tokens", NEW_TOKENS)[0][
            "tokens"
        ]

    def test_it_is_compiled_again_only_when_it_or_a_flag_changes(self) -> None:
        folder = self.copy(LLAMA)
        self.assertEqual(self.tokens(folder, "--dtype", "f32"), ROW["greedy"])
        first = self.cached()
        self.assert_scores(folder, LLAMA, "--dtype=f32")
        self.assertEqual(self.cached(), first)
        self.assertEqual(self.tokens(folder, "--dtype", "f32", "--no-fusion"), ROW["greedy"])
        self.edit_json(folder / "config.json", rms_norm_eps=0.5)
        self.assertNotEqual(self.tokens(folder, "--dtype", "f32"), ROW["greedy"])
        self.assertEqual(len(self.cached()), 3)

    def test_a_damaged_or_unwritable_cache_does_no_harm(self) -> None:
        self.tokens(LLAMA.folder, "--dtype", "f32")
        [path] = self.cached()
        path.write_bytes(b"cut")
        self.assertEqual(self.tokens(LLAMA.folder, "--dtype", "f32"), ROW["greedy"])
        self.environment["LLMC_CACHE"] = str(path)
        self.assertEqual(
            self.tokens(LLAMA.folder, "--dtype", "f32", "--mesh", "model=2"), ROW["greedy"]
        )

    def test_modules_artifacts_and_configs(self) -> None:
        self.llmc("import", LLAMA.folder, "-o", "model.mlir")
        self.assertEqual(self.tokens("model.mlir", "--dtype", "f32"), ROW["greedy"])
        self.assertEqual(
            self.tokens(self.compile(LLAMA, dtype="f16"), "--dtype", "f32"), ROW["greedy"]
        )
        (self.scratch / "shape.json").write_bytes((LLAMA.folder / "config.json").read_bytes())
        self.assertGreater(
            self.lines("bench", "shape.json", "--new-tokens", 4)[0]["tokens_per_s"], 0
        )
        self.assert_refused(["absent.llmc", "No such file"], "run", "absent.llmc", "--prompt", "a")

    def test_an_unknown_command_gets_a_suggestion(self) -> None:
        for typed, meant in ("serv", "serve"), ("rnu", "run"), ("complie", "compile"):
            self.assert_refused([typed, f"did you mean '{meant}'"], typed, "model.llmc")

    def test_an_answer_that_was_cut_off_says_so(self) -> None:
        done = self.attempt("run", LLAMA.folder, "--prompt", "a", "--max-new-tokens", 3)
        self.assertIn("cut off at 3 tokens", done.stderr)

    def test_requests_keep_their_ids_and_a_completion_is_scored_alone(self) -> None:
        artifact = self.compile(LLAMA)
        row = LLAMA.expected["score"][4]
        tokens = row["tokens"]
        path = self.requests(
            [
                {"id": "a", "tokens": tokens[:35], "completion": tokens[35:]},
                {"id": 7, "prompt": "the cat", "completion": " sat"},
                {"prompt": "the cat sat"},
                {"id": [1], "tokens": []},
            ]
        )
        done = self.attempt("score", artifact, "--input", path, "--json")
        ids, text, whole, refused = map(json.loads, done.stdout.splitlines())
        self.assertEqual(
            [line.get("id") for line in (ids, text, whole, refused)], ["a", 7, None, [1]]
        )
        for got, wanted in zip(
            ids["logprobs"] + text["logprobs"],
            row["logprobs"][34:] + whole["logprobs"][-3:],
            strict=True,
        ):
            self.assertAlmostEqual(got, wanted, delta=TOLERANCE)
