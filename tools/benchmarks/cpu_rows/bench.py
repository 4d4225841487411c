"""What a row of the CPU benchmark has to work with."""

import json
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from frame import Figure, Row, Sample, run_json, take_turns
from processes import Peer
from shapes import Shape, write_llama_checkpoint

Report = dict[str, Any]
Contenders = Mapping[str, Callable[[], Sample]]
Job = tuple[str, dict[str, Any]]  # A script of peers/, and its settings.

SMOL = Shape(
    *("SmolLM2-135M", "smollm2-135m", 30, 576, 9, 3, 64, 1536, 49152),
    settings={"rms_norm_eps": 1e-5, "rope_theta": 1e5},
)


@dataclass
class Bench:
    programs: Path
    scratch: Path
    rounds: int
    threads: int | None
    with_peers: bool

    @cached_property
    def checkpoint(self) -> Path:
        folder = self.scratch / SMOL.preset
        folder.mkdir()
        write_llama_checkpoint(SMOL, folder)
        return folder

    @cached_property
    def machine(self) -> Report:
        """Any short run names the processor and the threads that llmc takes, and its limits."""
        return self.llmc(self.compile(SMOL.preset), "--prompt-len 1 --new-tokens 2")

    @property
    def hardware(self) -> str:
        """Such as "AMD EPYC 7R32 with avx2, 2 threads"."""
        return str(self.machine["device"])

    def folder_with(self, config: Mapping[str, Any]) -> Path:
        folder = self.scratch / config["model_type"]
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def compile(self, source: str | Path, flags: str = "--dtype bf16") -> Path:
        artifact = self.scratch / f"{Path(source).name}{flags.replace(' ', '')}.llmc"
        words = (source, "-o", artifact, "--target", "cpu", "--random-weights", *flags.split())
        if not artifact.exists():
            subprocess.run([self.programs / "llmc", "compile", *words], check=True)
        return artifact

    def command(self, name: str, artifact: Path, flags: str) -> list[str | Path]:
        threads = ["--threads", str(self.threads)] if self.threads else []
        return [self.programs / "llmc-run", name, artifact, "--json", *threads, *flags.split()]

    def llmc(self, artifact: Path, flags: str) -> Report:
        return run_json(self.command("bench", artifact, flags))

    def race(
        self, own: Contenders, jobs: Sequence[Job], value_of: Callable[[float], float]
    ) -> dict[str, Figure]:
        """`value_of` turns a peer's seconds into the row's unit."""

        def sample(peer: Peer) -> Sample:
            answer = peer.measure()
            return Sample(value_of(answer["seconds"]), answer.get("peak_bytes"))

        threads = int(self.hardware.split()[-2])
        contenders = dict(own)
        with ExitStack() as cleanup:
            for script, settings in jobs if self.with_peers else ():
                common = {"threads": threads, "scratch": str(self.scratch)}
                peer = cleanup.enter_context(closing(Peer(script, common | settings)))
                peer.wait_until_warm()
                contenders[peer.name] = partial(sample, peer)
            return take_turns(contenders, self.rounds)


Workload = Callable[[Bench, str], Iterator[Row]]  # Also takes its name.
