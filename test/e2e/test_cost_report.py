"""`llmc flops`: its conventions, its agreement with the artifact, and its formats."""

import csv
import io
import json
from html.parser import HTMLParser
from pathlib import Path

from harness import EXAMPLE, FIXTURES, Fixture, Json, LlmcTest, Word, for_each

LLAMA = Fixture("llama")
PHASES = ("forward", "prefill", "decode", "train")
HIDDEN, WIDTH, VOCABULARY, LAYERS = 32, 48, 100, 4
BLOCK = 4 * HIDDEN**2 + 3 * HIDDEN * WIDTH  # The elements of a layer's matrices.
HEAD = HIDDEN * VOCABULARY


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.attributes: set[str] = set()
        self.texts: list[str] = []
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data: str) -> None:
        self.texts.append(data)


@for_each(FIXTURES)
class CostReport(LlmcTest):
    def small(self, window: int | None = None) -> Path:
        path = self.scratch / "config.json"
        config = {
            "model_type": "mistral",
            "hidden_size": HIDDEN,
            "intermediate_size": WIDTH,
            "vocab_size": VOCABULARY,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "sliding_window": window,
            "torch_dtype": "bfloat16",
        }
        path.write_text(json.dumps(config))
        return path

    def report(self, source: Path, *flags: Word) -> Json:
        """The two walks are independent, so each row is checked to agree with itself."""
        [report] = self.lines("flops", source, *flags)
        for row in (report, *report["layers"], *report["parts"].values()):
            extra = row["recomputed_flops"] + row["padding_flops"]
            self.assertEqual(row["executed_flops"], row["model_flops"] + extra, row.get("name"))
        for key in ("model_flops", "parameters"):
            self.assertEqual(sum(layer[key] for layer in report["layers"]), report[key])
        return report

    def check_parameters_and_parts(self, fixture: Fixture) -> None:
        report = self.report(fixture.folder, "--phase", "train", "--seq-len", 9)
        self.assertEqual(report["parameters"], fixture.expected["parameters"])
        self.assertEqual(report["backward_flops"], 2 * report["forward_flops"])
        self.assertNotIn("other", report["parts"])

    def test_pairs_under_each_convention(self) -> None:
        cases = [
            (None, "forward", {"full": 64, "half": 32, "causal": 36}),
            (4, "forward", {"full": 64, "half": 32, "causal": 26}),
            (4, "decode", {"full": 8, "causal": 4}),
        ]
        for window, phase, counts in cases:
            for convention, pairs in counts.items():
                flags = ("--phase", phase, "--seq-len", 8, "--attention", convention)
                attention = self.report(self.small(window), *flags)["parts"]["attention"]
                self.assertEqual(attention["model_flops"], LAYERS * 4 * HIDDEN * pairs, flags)

    def test_rows_of_each_phase(self) -> None:
        for phase, rows, heads in (("forward", 21, 21), ("prefill", 21, 3), ("decode", 3, 3)):
            parts = self.report(self.small(), "--phase", phase, "--batch=3", "--seq-len=7")["parts"]
            blocks = parts["mlp"]["model_flops"] + parts["projections"]["model_flops"]
            self.assertEqual(blocks, 2 * rows * LAYERS * BLOCK)
            self.assertEqual(parts["head"]["model_flops"], 2 * heads * HEAD)

    def test_no_compile_flag_changes_model_flops(self) -> None:
        settings: list[tuple[Word, ...]] = [
            ("--no-fusion", "--recompute", "full"),
            ("--no-rope-fusion", "--no-bias-activation-fusion", "--no-projection-merging"),
            ("--no-tuned-products", "--no-residual-norm-fusion", "--dtype", "bf16"),
            ("--bucket-size", 7, "--max-seq-len", 50, "--max-batch", 16),
            ("--bucket-size", 0, "--max-batch", 2, "--prefill-chunk", 10, "--target", "cpu"),
        ]
        for phase, name in zip(PHASES, ("gpt2", "gemma2", "mixtral", "qwen3-moe"), strict=True):
            work = ("--phase", phase, "--batch", 5, "--seq-len", 21)
            reports = [self.report(Fixture(name).folder, *work, *each) for each in [(), *settings]]
            counts = {
                tuple((row["forward_flops"], row["backward_flops"]) for row in report["layers"])
                for report in reports
            }
            self.assertEqual(len(counts), 1, phase)
            self.assertGreater(reports[1]["bytes_moved"], reports[0]["bytes_moved"], phase)

    def test_padding_is_counted_where_steps_have_fixed_sizes(self) -> None:
        flags = ("--phase", "decode", "--batch", 5, "--max-batch", 8)
        padding = self.report(self.small(), *flags)["padding_flops"]
        self.assertEqual(padding, 3 * 2 * (LAYERS * BLOCK + HEAD))
        self.assertEqual(self.report(self.small(), *flags, "--target", "cpu")["padding_flops"], 0)

    def test_lora_has_no_gradients_of_frozen_weights(self) -> None:
        flags = ("--train", "lora", "--lora-rank", 2, "--lora-targets", "down_proj", "--seq-len", 8)
        report = self.report(self.small(), *flags)
        factors = 2 * (WIDTH + HIDDEN)
        self.assertEqual(report["trained_parameters"], LAYERS * factors)
        # Nothing before the first adapter needs a gradient, not even that adapter's input.
        first, *later = (layer["backward_flops"] for layer in report["layers"][1:-1])
        self.assertEqual(first, 2 * 8 * (factors + 2 * HIDDEN))
        self.assertEqual(set(later), {2 * 8 * (BLOCK + 2 * factors) + 8 * HIDDEN * 36})
        self.assertEqual(report["parts"]["head"]["backward_flops"], 2 * 8 * HEAD)
        self.assertTrue(all("does_not_apply" in each for each in report["formulas"].values()))

    def test_counts_are_exact_past_64_bits(self) -> None:
        batch, length = 2**32 - 1, 2**24 - 1
        report = self.report(self.small(), "--phase=train", "--batch", batch, "--seq-len", length)
        weights = 6 * (LAYERS * BLOCK + HEAD) * length
        attention = 12 * HIDDEN * LAYERS * length * (length + 1) // 2
        self.assertEqual(report["model_flops"], batch * (weights + attention))
        self.assertGreater(report["model_flops"], 2**64)

    def test_decode_reads_each_matrix_and_the_cache_once(self) -> None:
        peaks = ("--peak-tflops", 1000, "--peak-bandwidth", 2)
        report = self.report(self.small(), "--phase", "decode", "--seq-len", 64, *peaks)
        # Keys, values, the query and the result in 16 bits; position and batch slot in 32.
        attention = 2 * (2 * 64 * HIDDEN + 2 * HIDDEN) + 2 * 4
        self.assertEqual(report["parts"]["attention"]["bytes_moved"], LAYERS * attention)
        # The matrix; in f32 the hidden state, a gain, and the logits, which are written and read.
        head = 2 * HEAD + 4 * (2 * HIDDEN + 2 * VOCABULARY)
        self.assertEqual(report["parts"]["head"]["bytes_moved"], head)
        self.assertAlmostEqual(report["roofline_s"] * 2e9, report["bytes_moved"], delta=1)
        self.assertIsNone(report["memory"]["fits"])

    def test_memory_of_training(self) -> None:
        flags = ("--train", "full", "--max-batch", 2, "--max-seq-len", 64, "--target", "cpu")
        memory = self.report(self.small(), *flags)["memory"]
        matrices, gains = LAYERS * BLOCK + 2 * HEAD, (2 * LAYERS + 1) * HIDDEN
        self.assertEqual(memory["weight_bytes"], 2 * matrices + 4 * gains)
        self.assertEqual(memory["gradient_bytes"], 4 * (matrices + gains))
        self.assertEqual(memory["optimizer_bytes"], 12 * matrices + 8 * gains)
        for spare, fits in ((0, True), (-1, False)):
            capacity = ("--device-capacity", f"{memory['total_bytes'] + spare}B")
            self.assertEqual(self.report(self.small(), *flags, *capacity)["memory"]["fits"], fits)

    def test_auto_recomputes_the_fewest_layers_that_fit(self) -> None:
        flags = ("--train", "full", "--batch", 4, "--seq-len", 64, "--recompute", "auto")
        capacity = 2**40
        chosen: list[int] = []
        while len(chosen) < LAYERS:
            report = self.report(self.small(), *flags, "--device-capacity", f"{capacity}B")
            self.assertTrue(report["memory"]["fits"])
            chosen.append(report["recomputed_layers"])
            again = [row["parts"]["mlp"]["recomputed_flops"] > 0 for row in report["layers"][1:-1]]
            self.assertEqual(again, [number < chosen[-1] for number in range(LAYERS)])
            capacity = report["memory"]["total_bytes"] - 1
        self.assertEqual(chosen, list(range(LAYERS)))
        # As in a compile, a budget takes the place of the device's memory.
        report = self.report(self.small(), *flags, "--device-memory", f"{capacity + 1}B")
        self.assertEqual(report["recomputed_layers"], chosen[-1])

    def test_a_partly_recomputed_step_trains_alike_and_reports_its_flops(self) -> None:
        flags = ("--train", "full", "--max-batch", 4, "--max-seq-len", 64, "--dtype", "f32")
        config = self.small(window=4)
        report = self.report(config, *flags, "--target", "cpu", "--batch", 4, "--seq-len", 20)
        tight = ("--recompute=auto", f"--device-capacity={report['memory']['total_bytes'] - 1}B")
        data = self.requests([list(range(first, first + 21)) for first in range(4)])
        runs = []
        for extra in ((), tight):
            artifact = self.compile(config, "--random-weights", *flags[:-2], *extra)
            self.assertEqual(self.inspect(artifact)["training"]["recompute"], bool(extra))
            run = ("--data", data, "-o", "out", "--overwrite", "--steps", 3, "--batch", 4)
            runs.append(self.lines("train", artifact, *run))
        for plain, partial in zip(*runs, strict=True):
            self.assertAlmostEqual(plain["loss"], partial["loss"], places=5)
            self.assertAlmostEqual(plain["grad_norm"], partial["grad_norm"], places=4)
            self.assertGreater(partial["mfu"], 0)

        [figures] = self.lines("bench", artifact, "--prompt-len", 20, "--profile")
        flops = figures["train_flops_per_s"] * figures["train_step_ms"] / 1000
        self.assertAlmostEqual(flops / report["model_flops"], 1)
        self.assertAlmostEqual(
            figures["mfu"] * figures["peak_flops_per_s"] / figures["train_flops_per_s"], 1
        )
        self.assertEqual(list(figures["profile"]), ["train", "update"])
        small = ("--recompute", "auto", "--device-capacity", "1KiB")
        self.assert_refused(["every layer", "1.00 KiB"], "compile", config, *flags, *small)

    def test_profile_predicts_from_the_report_s_counts(self) -> None:
        artifact = self.compile(LLAMA)
        work = ("--batch", 2, "--prompt-len", 16, "--new-tokens", 4, "--profile")
        [figures] = self.lines("bench", artifact, *work, program="llmc-run")
        peaks = (
            "--peak-tflops",
            figures["peak_flops_per_s"] / 1e12,
            "--peak-bandwidth",
            figures["read_bandwidth"] / 1e9,
        )
        for phase, length, steps in (("prefill", 16, 1), ("decode", 18, 3)):
            same = ("--phase", phase, "--batch", 2, "--seq-len", length, "--dtype", "f32")
            report = self.report(LLAMA.folder, *same, "--target=cpu", "--max-batch=4", *peaks)
            profile = figures["profile"][phase]
            total = profile["total"]
            self.assertEqual(profile["steps"], steps)
            self.assertAlmostEqual(total["flops"] / report["model_flops"], 1)
            self.assertAlmostEqual(total["predicted_ms"] / report["roofline_s"], 1000)
            for rows in (profile["layers"], profile["kernels"]):
                self.assertTrue(all(row["measured_ms"] > 0 for row in rows))
                self.assertAlmostEqual(
                    sum(row["measured_ms"] for row in rows), total["measured_ms"]
                )
        self.assertRegex(self.llmc("bench", artifact, *work), r"(?s)MFU.*predicted ms.*layers\.1")

    def test_names_stay_text(self) -> None:
        name = "=1+1,\"<script>alert(1)</script>'&amp;\x1b"
        escaped = "".join(f"\\{byte:02X}" for byte in name.encode())
        text = EXAMPLE.read_text().replace('"parallel-block"', f'"{escaped}"')
        # A matmul outside the layers has a row that its scope names.
        text = text.replace(
            "  %x1 = transformer.layer 0 @block(%x0,",
            '  %w = transformer.weight "in.weight" : tensor<64x64xf32>\n'
            f'  %in = transformer.linear %x0, %w {{scope = "{escaped}"}}'
            " : !hidden, tensor<64x64xf32>\n"
            "  %x1 = transformer.layer 0 @block(%in,",
        )
        model = self.scratch / "odd.mlir"
        model.write_text(text)

        report = self.report(model)
        self.assertEqual((report["model"], report["layers"][1]["name"]), (name, name))
        self.assertNotIn("\x1b", self.llmc("flops", model))
        rows = list(csv.DictReader(io.StringIO(self.llmc("flops", model, "--csv"))))
        shown = name.replace("\x1b", "?")
        self.assertEqual((rows[1]["layer"], rows[1]["model"]), ("'" + shown, "'" + shown))
        self.assertEqual(sum(int(row["model_flops"]) for row in rows), report["model_flops"])

        self.llmc("flops", model, "-o", "report.html")
        page = Page((self.scratch / "report.html").read_text())
        self.assertIn(shown, page.texts)
        self.assertEqual(page.tags.count("svg"), 5)
        self.assertFalse({"script", "link", "img"} & set(page.tags))
        self.assertFalse({"src", "href"} & page.attributes)

    def test_the_page_opens_with_the_verdict(self) -> None:
        work = ("flops", "llama-3.1-8b", "--train", "full", "--batch", 16, "--html", "--mesh")
        for mesh, verdict in ("batch=4", "It does not fit"), ("batch=2,stage=4", "It fits"):
            texts = [text for text in Page(self.llmc(*work, mesh)).texts if text.strip()]
            self.assertTrue(texts[3].startswith(verdict), texts[3])
            opening = " ".join(texts[: texts.index("The model and its work")])
            for part in "optimizer state", "the device's 74.51 GiB", "collectives", "optimizer ":
                self.assertIn(part, opening)
            self.assertEqual("pipeline bubble" in opening, "stage" in mesh)
            self.assertEqual(sum(text.startswith("layers.0-31, mlp") for text in texts), 2)

    def test_the_time_of_a_pipeline(self) -> None:
        """Four equal stages and 16 passes have a bubble of 3/16, by Narayanan et al. 2021."""
        config = self.scratch / "deep.json"
        config.write_text(json.dumps({"model_type": "gpt2", "n_layer": 48, "vocab_size": 8}))
        work = ("--train", "full", "--batch", 16, "--mesh", "stage=4", "--efficiency", 0.5)
        [report] = self.lines("flops", config, *work)
        time = report["predicted_time"]
        busy = time["kernels_s"] + time["collectives_s"]
        self.assertAlmostEqual(time["bubble_s"] / busy, 3 / 16, delta=0.005)
        self.assertAlmostEqual(sum(time.values()), report["predicted_step_s"])
        self.assertAlmostEqual(report["likely_step_s"], 2 * report["predicted_step_s"])

    def test_the_time_includes_offloading(self) -> None:
        budget = ("--device-memory", "8GiB", "--link-bandwidth", 10)
        [report] = self.lines("flops", "llama-3.1-8b", "--phase", "decode", *budget)
        moving = report["placement"]["bytes_to_device"] / 10e9
        self.assertAlmostEqual(report["predicted_step_s"], moving)
        self.assertGreater(report["predicted_time"]["offloading_s"], 0.9 * moving)
        self.assertGreaterEqual(report["likely_step_s"], report["placement"]["predicted_step_s"])

    def test_refusals(self) -> None:
        config = self.small()
        cases: list[tuple[list[str], tuple[Word, ...]]] = [
            (["--seq-len is 9", "8"], ("--seq-len", 9, "--max-seq-len", 8)),
            (["--batch", "4294967296"], ("--batch", 2**32 + 1)),
            (["--step-time", "nan"], ("--step-time", "nan")),
            (["--device", "h900", "h100"], ("--device", "h900")),
            (["--device-capacity", "unit"], ("--device-capacity", 80)),
            (["--recompute auto"], ("--train", "full", "--recompute", "auto", "--target", "cpu")),
            (["is the input"], ("-o", config)),
        ]
        for causes, flags in cases:
            self.assert_refused(causes, "flops", config, *flags)
        self.assert_refused(["checkpoint"], "flops", EXAMPLE, "-o", config)
        for _ in range(2):
            self.llmc("flops", config, "-o", "report.json")
        self.assertIn("model_flops", json.loads((self.scratch / "report.json").read_text()))
