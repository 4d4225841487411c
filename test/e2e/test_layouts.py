"""Meshes and layouts as a user gives them, and what the reports say of them."""

import json
import re

from harness import EXAMPLE, Fixture, LlmcTest

LLAMA, GPT2, GEMMA = Fixture("llama"), Fixture("gpt2-erf-scaled"), Fixture("gemma")
GIB = 2**30


class Layouts(LlmcTest):
    def layout(self, rules):
        path = self.scratch / "my layout.json"
        path.write_bytes(rules if isinstance(rules, bytes) else json.dumps(rules).encode())
        return path

    def refuses(self, causes, rules, mesh="model=2"):
        flags = ("--mesh", mesh, "--layout", self.layout(rules))
        self.assert_refused(causes, "compile", LLAMA.folder, *flags)

    def flops(self, *words):
        return json.loads(self.llmc("flops", *words, "--json"))

    def test_mistakes_in_a_map_are_named(self):
        split = ["model", None]
        self.refuses(["my layout.json", "up_proj", "matches no weight"], {"up_proj": split})
        self.refuses(["(", "no regular expression"], {".*up_proj.weight": split, "(": split})
        both = {".*up_proj.weight": split, r".*0\.mlp.*": split}
        self.refuses([".*up_proj.weight", "both match", "model.layers.0.mlp.up_proj.weight"], both)
        self.refuses(["unknown mesh axis 'modle'"], {".*up_proj.weight": ["modle", None]})
        self.refuses(["'model' is used twice"], {".*up_proj.weight": ["model", "model"]})
        self.refuses(["3 dimensions", "has 2"], {".*up_proj.weight": ["model", None, None]})
        self.refuses(["expected a list", "7"], {".*up_proj.weight": [7]})
        self.refuses(["expected a list", r"x\u00e9"], {".*up_proj.weight": ["x" + "é" * 60, 7]})
        self.refuses(["appears twice"], b'{"a": [null], "a": [null]}')
        self.refuses(["splits nothing", "expert"], {".*up_proj.weight": split}, "model=2,expert=2")
        self.assert_refused(["tensr", "fsdp"], "compile", LLAMA.folder, "--layout", "tensr")

    def test_mistakes_in_a_mesh_are_named(self):
        for mesh, cause in [("model", "NAME=SIZE"), ("model=0", "'0'"), ("a=2,a=2", "twice")]:
            self.assert_refused(["--mesh", cause], "compile", LLAMA.folder, "--mesh", mesh)

    def test_an_impossible_mesh_lists_the_sizes_that_work(self):
        causes = ["3 ranks", "4 attention heads", "model: 1, 2, 4"]
        self.assert_refused(causes, "compile", LLAMA.folder, "--mesh", "model=3")
        self.assert_refused(["model: 1, 3"], "flops", "smollm2-135m", "--mesh", "model=2")

    def test_an_exact_name_wins_and_the_rest_stays_whole(self):
        whole = self.inspect(self.compile(LLAMA))["weight_bytes_per_rank"]
        rules = {".*down_proj.weight": [None, "model"], "model.layers.1.mlp.down_proj.weight": []}
        saved = b"\xef\xbb\xbf" + json.dumps(rules, indent=1).replace("\n", "\r\n").encode()
        artifact = self.compile(LLAMA, "--mesh", "model=2", "--layout", self.layout(saved))
        self.assertEqual(self.inspect(artifact)["weight_bytes_per_rank"], whole - 48 * 36 * 4)
        self.assert_scores(artifact, LLAMA)

    def test_built_in_layouts_gather_nothing_unasked(self):
        for fixture, mesh in [(GPT2, "batch=2,model=2"), (Fixture("mixtral"), "batch=2,model=4")]:
            flags = ("--mesh", mesh, "--layout", "fsdp", "--train", "full", "--max-seq-len", 32)
            done = self.attempt("compile", fixture.folder, *flags, "--compile-to", "shard")
            self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_a_gather_that_was_not_asked_for_names_its_op(self):
        done = self.attempt("flops", GEMMA.folder, "--mesh", "model=2", "--layout", "gemma-before")
        self.assertEqual(done.returncode, 0)
        self.assertRegex(done.stderr, "warning: .*gathering 48 elements.*rms_norm")

    def test_a_filter_is_split_as_its_channels_are(self):
        fixture = Fixture("lfm2")
        artifact = self.compile(fixture, "--mesh", "model=2")
        self.assertNotIn("apply_filter", json.dumps(self.inspect(artifact)["collectives"]))
        self.assertEqual(self.attempt("compile", artifact, "-o", "again.llmc").stderr, "")
        self.assert_scores(artifact, fixture)

    def test_a_rank_may_hold_fewer_experts_than_a_token_chooses(self):
        fixture = Fixture("mixtral")
        layout = self.layout({r".*experts\..*": ["model", None, None]})
        self.assert_scores(self.compile(fixture, "--mesh", "model=4", "--layout", layout), fixture)

    def test_both_gemma_layouts_give_the_same_model(self):
        for layout in ("gemma-before", "gemma-after"):
            artifact = self.compile(GEMMA, "--mesh", "batch=2,model=2", "--layout", layout)
            self.assert_scores(artifact, GEMMA)

    def test_annotations_in_a_model_spread_to_its_weights(self):
        fixture = Fixture("parallel-block")
        text = EXAMPLE.read_text()
        text = text.replace('query.weight" :', 'query.weight" sharded ["model", ""] :')
        text = text.replace("activation relu %up", "activation relu %split")
        text = text.replace(
            "  %relu =", '  %split = transformer.shard %up ["model"] : !wide\n  %relu ='
        )
        model = self.scratch / "annotated.mlir"
        model.write_text(text)
        whole = self.inspect(self.compile(model, "--weights", fixture.folder))
        artifact = self.compile(model, "--weights", fixture.folder, "--mesh", "model=2")
        plan = self.inspect(artifact)
        # Half of the query, output, up and down matrices, in two layers.
        saved = 2 * (2 * 64 * 64 + 2 * 160 * 64) // 2 * 4
        self.assertEqual(plan["weight_bytes_per_rank"], whole["weight_bytes_per_rank"] - saved)
        self.assertEqual([each["kind"] for each in plan["collectives"]], ["all_reduce"] * 4)
        self.assert_scores(artifact, fixture)

    def test_model_flops_do_not_depend_on_the_mesh(self):
        for phase in ("decode", "train"):
            words = (LLAMA.folder, "--phase", phase, "--batch", 8, "--seq-len", 32)
            one = self.flops(*words)
            many = self.flops(*words, "--mesh", "batch=2,model=4", "--layout", "fsdp")
            for key in ("model_flops", "parameters"):
                self.assertEqual(many[key], one[key])
            # Four ranks have two KV heads between them.
            self.assertEqual(one["replicated_flops"], 0)
            self.assertGreater(many["replicated_flops"], 0)

    def test_gemma_7b_exchanges_what_the_shapes_say(self):
        """For each token and layer: Hd + 2Kd + 2f elements before, and 2h after, in bf16."""
        words = ("gemma-7b", "--phase", "decode", "--seq-len", 128, "--mesh", "model=8")
        reports = {
            layout: self.flops(*words, "--layout", layout)
            for layout in ("gemma-before", "gemma-after", "auto")
        }
        for layout, count, elements in [("gemma-before", 5, 61_440), ("gemma-after", 2, 6_144)]:
            sums = [
                each["bytes"]
                for each in reports[layout]["collectives"]
                if each["scope"].startswith("layers.3.") and each["kind"] == "all_reduce"
            ]
            self.assertEqual((len(sums), sum(sums)), (count, 2 * elements))
        seconds = {layout: report["predicted_step_s"] for layout, report in reports.items()}
        self.assertLess(seconds["gemma-after"], seconds["gemma-before"])
        self.assertLessEqual(seconds["auto"], seconds["gemma-after"])

    def test_llama_2_70b_on_four_ranks(self):
        words = ("--phase", "decode", "--batch", 240, "--seq-len", 2176, "--mesh", "model=4")
        memory = self.flops("llama-2-70b", *words)["memory"]
        self.assertAlmostEqual(memory["weight_bytes"] / GIB, 32.1, delta=0.05)
        self.assertAlmostEqual(memory["cache_bytes"] / GIB, 39.8, delta=0.05)

    def test_auto_takes_the_fastest_layout_that_fits(self):
        words = ("gpt2", "--phase", "train", "--batch", 8, "--mesh", "batch=8", "--layout", "auto")
        roomy = self.flops(*words, "--seq-len", 64)
        tight = self.flops(*words, "--seq-len", 64, "--device-capacity", "1GiB")
        self.assertEqual((tight["layout"], tight["memory"]["fits"]), ("fsdp", True))
        self.assertLessEqual(roomy["predicted_step_s"], tight["predicted_step_s"])

    def test_auto_counts_on_recomputation_where_it_may(self):
        words = ("flops", "gpt2", "--train", "full", "--batch", 32, "--mesh", "batch=2", "--json")
        words += ("--layout", "auto", "--device-capacity", "5GiB")
        self.assertIn("no layout fits", self.attempt(*words).stderr)
        done = self.attempt(*words, "--recompute", "auto")
        self.assertNotIn("no layout fits", done.stderr)
        self.assertTrue(json.loads(done.stdout)["memory"]["fits"])

    def test_plan_and_auto_assume_the_same_of_a_cpu(self):
        work = (GEMMA.folder, "--target", "cpu", "--phase", "decode", "--batch", 2, "--json")
        for stated, assumed in (((), "bandwidth 20 "), (("--peak-bandwidth", 1), "bandwidth 1 ")):
            done = self.attempt("plan", *work, "--devices", 2, *stated)
            self.assertIn("assuming --peak-tflops 0.2 --peak-" + assumed, done.stderr)
            best = next(p for p in json.loads(done.stdout)["plans"] if "model=2" in p["mesh"])
            auto = self.attempt("flops", *work, "--mesh", "model=2", "--layout", "auto", *stated)
            said = re.search(r"layout: (\S+); a step is predicted to take (\S+) us", auto.stderr)
            assert said, auto.stderr
            self.assertEqual(said[1], best["layout"])
            self.assertAlmostEqual(float(said[2]) / best["predicted_step_s"] / 1e6, 1, delta=0.01)
