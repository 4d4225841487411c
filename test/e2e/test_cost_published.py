"""`llmc flops` gives the figures that papers and other frameworks publish, from configs alone."""

import json

from harness import Json, LlmcTest, Word


def gated(hidden: int, layers: int, heads: int, shared: int, width: int, vocabulary: int) -> Json:
    return {
        "model_type": "llama",
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": shared,
        "intermediate_size": width,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
    }


def megatron_gpt(heads: int, hidden: int, layers: int) -> Json:
    return {
        "model_type": "gpt2",
        "n_head": heads,
        "n_embd": hidden,
        "n_layer": layers,
        "n_positions": 2048,
        "vocab_size": 51200,
    }


GEMMA = {"model_type": "gemma", "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh"}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}

# MaxText's formula on its model files: batch, length, and the FLOPs of weights and full attention.
MAXTEXT = [
    (gated(4096, 32, 32, 32, 11008, 32000), 12, 2048, 974_253_201_555_456, 79_164_837_199_872),
    (gated(4096, 32, 32, 8, 14336, 128256), 4, 2048, 368_868_971_249_664, 26_388_279_066_624),
    (gated(8192, 80, 64, 8, 28672, 32000), 1, 4096, 1_688_695_241_441_280, 131_941_395_333_120),
    (
        gated(3072, 28, 16, 16, 24576, 256128) | GEMMA,
        1,
        2048,
        104_913_703_010_304,
        5_772_436_045_824,
    ),
    (
        gated(4096, 32, 32, 8, 14336, 32000) | MIXTRAL,
        4,
        8192,
        2_506_474_194_468_864,
        422_212_465_065_984,
    ),
]
MIXTRAL_ROUTER = 206_158_430_208

# Narayanan et al. 2021, table 1: billions of parameters, heads, hidden, layers, batch; equation 3.
NARAYANAN = [
    (1.7, 24, 2304, 24, 512, 1.54668e16),
    (3.6, 32, 3072, 30, 512, 3.26555e16),
    (7.5, 32, 4096, 36, 512, 6.71846e16),
    (18.4, 48, 6144, 40, 1024, 3.24840e17),
    (39.1, 64, 8192, 48, 1536, 1.02123e18),
    (76.1, 80, 10240, 60, 1792, 2.30205e18),
    (145.6, 96, 12288, 80, 2304, 5.64168e18),
    (310.1, 128, 16384, 96, 2160, 1.11940e19),
    (529.6, 128, 20480, 105, 2520, 2.22159e19),
    (1008.0, 160, 25600, 128, 3072, 5.13905e19),
]

# Korthikanti et al. 2022: heads, hidden, layers, A100s, batch, seconds; then the MFU in percent as
# published, and as the paper's formula gives it from those rounded seconds.
KORTHIKANTI = [
    (64, 6144, 48, 8, 4, 1.10, 41.5, 41.65),
    (96, 12288, 96, 64, 64, 13.75, 51.4, 51.39),
    (128, 20480, 105, 280, 280, 37.83, 56.0, 56.05),
    (160, 25600, 128, 512, 512, 71.49, 56.3, 56.27),
]


class Published(LlmcTest):
    def report(self, config: Json, phase: str, batch: int, length: int, *flags: Word) -> Json:
        path = self.scratch / "config.json"
        path.write_text(json.dumps(config))
        sizes = ("--phase", phase, "--batch", batch, "--seq-len", length)
        return self.lines("flops", path, *sizes, "--attention", "full", *flags)[0]

    def test_maxtext_training_totals(self) -> None:
        for config, batch, length, weights, attention in MAXTEXT:
            with self.subTest(config):
                report = self.report(config, "train", batch, length)
                self.assertEqual(report["model_flops"], weights + attention)
                self.assertEqual(report["parts"]["attention"]["model_flops"], attention)
                self.assertEqual(report["backward_flops"], 2 * report["forward_flops"])
                router = MIXTRAL_ROUTER if config["model_type"] == "mixtral" else 0
                self.assertEqual(report["parts"].get("router", {}).get("model_flops", 0), router)
                formulas = report["formulas"]
                self.assertEqual(formulas["maxtext"]["flops"], weights + attention // 2)
                self.assertEqual(formulas["megatron"]["flops"], weights - router + attention // 2)
                self.assertEqual("does_not_apply" in formulas["6n"], router > 0)
                self.assertIn("does_not_apply", formulas["narayanan"])

    def test_only_what_a_model_must_keep_grows_with_the_context(self) -> None:
        bytes_per_token = {
            "deepseek-v3": 70_272,  # Zhao et al. 2025, "Insights into DeepSeek-V3", table 1.
            # Layers that attend to all and have keys of their own, KV heads, and head size.
            "qwen3.5-0.8b": 4 * 6 * 2 * 256,
            "gemma-4-e2b": 4 * 3 * 1 * 512,
            "gpt-oss-20b": 4 * 12 * 8 * 64,
        }
        for preset, wanted in bytes_per_token.items():
            with self.subTest(preset):
                short, long = (
                    self.lines("flops", preset, "--phase", "decode", "--seq-len", length)[0]
                    for length in (4096, 8192)
                )
                growth = long["memory"]["cache_bytes"] - short["memory"]["cache_bytes"]
                self.assertEqual(growth, 4096 * wanted)

    def test_nanogpt_counts_for_each_layer_of_gpt2(self) -> None:
        report = self.report({"model_type": "gpt2"}, "forward", 1, 1024)
        embedding, *blocks, head = report["layers"]
        self.assertEqual((embedding["name"], embedding["model_flops"]), ("embedding", 0))
        self.assertEqual((head["name"], head["model_flops"]), ("head", 79_047_426_048))
        self.assertEqual([block["name"] for block in blocks], [f"layers.{n}" for n in range(12)])
        for block in blocks:
            self.assertEqual(block["model_flops"], 17_716_740_096)
            self.assertEqual(
                {name: part["model_flops"] for name, part in block["parts"].items()},
                {
                    "projections": 3_623_878_656 + 1_207_959_552,
                    "attention": 2 * 1_610_612_736,
                    "mlp": 9_663_676_416,
                },
            )
        self.assertEqual(report["model_flops"], 291_648_307_200)

        report = self.report({"model_type": "gpt2"}, "train", 1, 1024)
        self.assertEqual(report["model_flops"], 874_944_921_600)
        six_n = 6 * 124_439_808 * 1024
        self.assertEqual(
            [report["formulas"][name]["flops"] for name in ("6n", "8n", "palm")],
            [six_n, six_n * 8 // 6, six_n + 12 * 12 * 768 * 1024**2],
        )
        self.assertAlmostEqual(report["formulas"]["6n"]["difference"], six_n / 874_944_921_600 - 1)

    def test_narayanan_table(self) -> None:
        for billions, heads, hidden, layers, batch, flops in NARAYANAN:
            with self.subTest(billions):
                report = self.report(megatron_gpt(heads, hidden, layers), "train", batch, 2048)
                self.assertEqual(round(report["parameters"] / 1e9, 1), billions)
                # The paper runs every layer forward a second time.
                again = sum(layer["forward_flops"] for layer in report["layers"][1:-1])
                self.assertEqual(f"{report['model_flops'] + again:.5e}", f"{flops:.5e}")
                self.assertEqual(
                    report["formulas"]["narayanan"]["flops"], report["model_flops"] + again
                )

    def test_korthikanti_mfu(self) -> None:
        for heads, hidden, layers, gpus, batch, seconds, published, derived in KORTHIKANTI:
            with self.subTest(gpus):
                run = ("--device", "a100", "--devices", gpus, "--step-time", seconds)
                config = megatron_gpt(heads, hidden, layers)
                measured = self.report(config, "train", batch, 2048, "--dtype=bf16", *run)[
                    "measured"
                ]
                self.assertEqual(round(100 * measured["mfu"], 2), derived)
                # Half a unit in the last digit of the time and of the published figure.
                slack = published * 0.005 / seconds + 0.05
                self.assertAlmostEqual(100 * measured["mfu"], published, delta=slack)
                self.assertAlmostEqual(measured["model_tflops_per_device"], 312 * measured["mfu"])
