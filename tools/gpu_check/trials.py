"""Runs a check's tests or models so that one that fails is named, and the others still count."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from gpu_check.host import TOO_LARGE, Host
from gpu_check.model import CannotJudge, Failed, Outcome, Skipped, Verdict, counted

SWITCH = "LLMC_DEPENDENT_LAUNCH"
DEPENDENT_LAUNCH_CAPABILITY = 90
# Such as a NaN, which JSON carries as null.
UNEXPECTED = (KeyError, OSError, TypeError, ValueError)
# Memory that another process held may be free by the second run.
NO_MEMORY = re.compile(f"out of memory|OUT_OF_MEMORY|ALLOC_FAILED|{TOO_LARGE.pattern}")

Answer = TypeVar("Answer")


def catching(work: Callable[[Host], Answer], host: Host) -> Answer | Failed:
    try:
        return work(host)
    except Failed as failure:
        return failure
    except UNEXPECTED as error:
        return Failed(f"unexpected output or file: {error!r}")


def may_be_race(failure: Failed) -> bool:
    return not isinstance(failure, CannotJudge) and not NO_MEMORY.search(str(failure))


def diagnose(host: Host, name: str, failure: Failed, work: Callable[[Host], object]) -> Failed:
    """Names the failure. `work` runs again with no kernels overlapping, which hides any race."""
    # At once, since the run may be killed before the check ends.
    print(f"  {name}: {str(failure).splitlines()[0]}", file=sys.stderr, flush=True)
    overlaps = host.gpu.capability >= DEPENDENT_LAUNCH_CAPABILITY
    if overlaps and may_be_race(failure) and host.seconds_left > 0:
        with suppress(Skipped):  # The first failure stands.
            again = catching(work, host.setting(**{SWITCH: "0"}))
            if not isinstance(again, Failed):
                name += f" (passes with {SWITCH}=0)"
            elif may_be_race(again) and host.seconds_left > 0:
                name += f" (fails with {SWITCH}=0 too)"
    return Failed(f"{name}: {failure}")


def trial(host: Host, name: str, work: Callable[[Host], Answer]) -> Answer:
    """Raises a failure only once it is diagnosed."""
    result = catching(work, host)
    if isinstance(result, Failed):
        raise diagnose(host, name, result, work)
    return result


def try_models(host: Host, models: Mapping[str, Callable[[Host], float]]) -> Outcome:
    """Each model returns its largest error, as a share of what is allowed."""

    def run(name: str) -> float | Failed:
        return catching(lambda host: trial(host, name, models[name]), host)

    results = dict(zip(models, host.in_parallel(run, models), strict=True))
    shares = {name: each for name, each in results.items() if not isinstance(each, Failed)}
    total = counted(len(results), "model")
    if failures := [str(each) for each in results.values() if isinstance(each, Failed)]:
        summary = f"{len(failures)} of {total} failed: " + "\n\n".join(failures)
        return Outcome(Verdict.FAILED, summary, shares)
    summary = f"{total}; the largest error is {max(shares.values()):.0%} of its bound"
    return Outcome(Verdict.PASSED, summary, shares)
