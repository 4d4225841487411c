"""The served models."""

from shapes import Shape

from gpu_rows.workload import Artifact


class Model(Shape):
    def artifact(self, quantize: str | None = None) -> Artifact:
        flags = ("--random-weights", "--dtype", "bf16", "--max-batch", "64")
        if quantize:
            return Artifact(
                f"{self.preset}-{quantize}", self.preset, (*flags, "--quantize", quantize)
            )
        return Artifact(self.preset, self.preset, flags)


LLAMA_8B = Model("Llama-3.1-8B", "llama-3.1-8b", 32, 4096, 32, 8, 128, 14336, 128256)
LLAMA_1B = Model("Llama-3.2-1B", "llama-3.2-1b", 16, 2048, 32, 8, 64, 8192, 128256)
GEMMA_2B = Model("Gemma-2B", "gemma-2b", 18, 2048, 8, 1, 256, 16384, 256000, activation="gelu")
QWEN_SMALL = Model("Qwen3-0.6B", "qwen3-0.6b", 28, 1024, 16, 8, 128, 3072, 151936, head_norms=True)
QWEN_EXPERTS = Model(
    "Qwen3-30B-A3B", "qwen3-30b-a3b", 48, 2048, 32, 4, 128, 768, 151936, "silu", True, 128, 8
)
