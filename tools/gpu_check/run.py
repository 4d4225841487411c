"""Runs an archive's checks, each part within a time limit."""

import json
import lzma
import shutil
import tarfile
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpu_check.gpu import find_gpu
from gpu_check.host import Host
from gpu_check.log import Log
from gpu_check.model import MANIFEST, CannotCheck, Check, Failed, Outcome, Part, Skipped, Verdict
from gpu_check.parts import keep_checks, select_parts
from gpu_check.report import Report
from gpu_check.trials import catching


def unpack(archive: Path, scratch: Path) -> Path:
    """Returns the folder of the archive's contents, which `archive` may already be."""
    if not archive.exists():
        raise CannotCheck(f"{archive} is missing: `tools/gpu-check pack` makes it")
    root = archive.resolve()
    if not archive.is_dir():
        try:
            shutil.unpack_archive(archive, scratch, "xztar")
        except (shutil.ReadError, tarfile.TarError, lzma.LZMAError, EOFError) as error:
            raise CannotCheck(f"cannot unpack {archive}: {error}") from error
        root = scratch / "gpu-check"
    if not (root / MANIFEST).exists():
        raise CannotCheck(f"{archive} was not made by `tools/gpu-check pack`")
    return root


def attempt(check: Check, host: Host, is_required: bool) -> Outcome:
    try:
        outcome = catching(check.run, host)
    except Skipped as reason:
        if is_required and host.gpu.suits_goals:
            return Outcome(Verdict.FAILED, f"this GPU must run it, but {reason}")
        return Outcome(Verdict.SKIPPED, str(reason))
    if isinstance(outcome, Failed):
        return Outcome(Verdict.FAILED, str(outcome))
    if check.is_timed and (host.rehearsal or host.gpu.is_standin):
        if outcome.verdict is Verdict.FAILED:
            return Outcome(Verdict.FAILED, outcome.summary)
        return Outcome(Verdict.REHEARSED, "it ran; its times mean nothing here")
    return outcome


def run_part(part: Part, host: Host, time_limit: float, report: Report) -> None:
    end = time.monotonic() + time_limit
    # A check that overruns must leave each later one half of an even share.
    reserve = time_limit / len(part.checks) / 2
    for done, check in enumerate(part.checks, start=1):
        report.begin(check.name)
        began, deadline = time.monotonic(), end - reserve * (len(part.checks) - done)
        limited = replace(host, deadline=deadline, patience=check.patience * time_limit)
        outcome = attempt(check, limited, part.is_required)
        report.add(part.name, check.name, outcome, time.monotonic() - began)


def run(
    archive: Path, names: Sequence[str], texts: Sequence[str], time_limit: float, path: Path | None
) -> bool:
    """`path` is the report's. Returns whether no check failed or missed its goal."""
    start = time.monotonic()
    gpu = find_gpu()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        scratch = Path(folder)
        root = unpack(archive, scratch)
        manifest = json.loads((root / MANIFEST).read_text())
        commit, rehearsal = manifest["commit"], manifest["rehearsal"]
        parts = keep_checks(select_parts(names, texts, rehearsal), manifest["checks"])
        if absent := [name for name in names if name not in (part.name for part in parts)]:
            raise CannotCheck(f"{archive} has none of these checks in the part {absent[0]}")
        if not parts:
            raise CannotCheck(f"{archive} was packed without these checks")

        # Beside the report, rows outlive a run that is killed among them.
        rows_file = scratch / "rows.json"
        if path and not rehearsal:
            rows_file = path.resolve().with_name(f"{path.stem}-rows.json")
            rows_file.unlink(missing_ok=True)
        log = Log(path.with_name(f"{path.stem}-output.log") if path else None)
        host = Host(gpu, root, scratch, rehearsal, rows_file, log)
        report = Report(path, {"commit": commit, "gpu": gpu.name, "rehearsal": rehearsal})
        for part in parts:
            run_part(part, host, time_limit, report)

    title = f"llmc at {commit} on {gpu.name} (sm_{gpu.capability})"
    report.print_table(f"A rehearsal of {title}" if rehearsal else title, time.monotonic() - start)
    return report.is_clean
