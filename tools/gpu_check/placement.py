"""A model that is larger than its budget: its step time beside the least that is possible."""

from dataclasses import dataclass

from gpu_check.gpu import measure_link
from gpu_check.host import Host
from gpu_check.model import Artifact, Check, Config, Outcome, Verdict
from gpu_check.shapes import gpt2
from gpu_check.speed import measure

ARCHITECTURE = "sm_90"


@dataclass(frozen=True)
class Offloaded:
    """A GPT-2 that trains with recomputation, and with a budget for its model data."""

    name: str
    config: Config
    limits: str = "--max-batch 32 --max-seq-len 1024"
    budget: int = 2 << 30

    def shrunk(self) -> "Offloaded":
        config = gpt2(4, 64, 1, vocabulary=256)
        return Offloaded("small-gpt2", config, "--max-batch 1 --max-seq-len 16", 1 << 20)

    def compiled(self, name: str, config: Config, flags: str = "") -> Artifact:
        flags += f" --random-weights --train full --dtype bf16 --recompute full {self.limits}"
        return Artifact(f"{self.name}-{name}", config, ARCHITECTURE, tuple(flags.split()))

    def artifact(self) -> Artifact:
        flags = f"--placement const --device-memory {self.budget}B"
        return self.compiled("offloaded", self.config, flags)

    def resident(self, depth: int) -> Artifact:
        return self.compiled(f"depth-{depth}", {**self.config, "n_layer": depth})


@dataclass
class OffloadedStep(Check):
    """No step can beat the slowest of its compute, its copies and its update."""

    name: str
    model: Offloaded
    goal: float
    patience = 1 / 2
    is_timed = True

    def __post_init__(self) -> None:
        # Whole, it does not fit an H100. Its layers are equal, so two depths give its compute time.
        self.depths = (1, self.model.config["n_layer"] // 2)
        self.artifacts = [self.model.artifact(), *map(self.model.resident, self.depths)]

    def compute_ms(self, host: Host) -> float:
        few, many = self.depths
        short, long = (
            measure(host, self.model.resident(depth))["forward_backward_ms"]
            for depth in self.depths
        )
        return float(long + (long - short) / (many - few) * (self.model.config["n_layer"] - many))

    def link_ms(self, host: Host, rates: dict[str, float]) -> float:
        """Weights in bf16 come in for each pass and f32 gradients go out, less what can stay."""
        [plan] = host.llmc("inspect", self.model.artifact().path)
        weights, gradients = (size * plan["parameters"] - self.model.budget for size in (2, 4))
        return float(1000 * max(2 * weights / rates["in"], gradients / rates["out"]))

    def run(self, host: Host) -> Outcome:
        host.require(ARCHITECTURE)
        figures = measure(host, self.model.artifact())
        rates = measure_link(self.model.budget // 4)
        terms = {
            "compute": self.compute_ms(host),
            "link": self.link_ms(host, rates),
            "update": figures["update_alone_ms"],
        }
        step = figures["train_step_ms"]
        ratio = step / max(terms.values())
        floors = ", ".join(f"{name} {value:,.0f}" for name, value in terms.items())
        return Outcome(
            Verdict.PASSED if ratio <= self.goal else Verdict.BELOW_GOAL,
            f"{step:,.0f} ms, {ratio:.2f} times the floor ({floors}); the goal is {self.goal}",
            figures | {"floor_ms": terms, "link_bytes_per_s": rates},
        )


@dataclass
class OffloadedModelTrains(Check):
    name: str
    model: Offloaded
    patience = 1 / 2
    is_timed = True

    def __post_init__(self) -> None:
        self.artifacts = [self.model.artifact()]

    def run(self, host: Host) -> Outcome:
        host.require(ARCHITECTURE)
        figures = measure(host, self.model.artifact())
        memory = f"{figures['peak_rss_bytes'] / 2**30:.1f} GiB of host memory"
        return Outcome(Verdict.PASSED, f"{figures['train_step_ms']:,.0f} ms in {memory}", figures)
