"""Acts as a GoogleTest program on a GPU. FAKE_TESTS names its tests, and a name says what one does.

Each process adds a line to FAKE_LOG with the tests that it was given.
"""

import os
import sys
import time
from fnmatch import fnmatch

TESTS = os.environ["FAKE_TESTS"].split()


def selected(patterns: str) -> list[str]:
    wanted, _, unwanted = patterns.partition("-")

    def matches(name: str, patterns: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in patterns.split(":"))

    return [name for name in TESTS if matches(name, wanted or "*") and not matches(name, unwanted)]


def run(names: list[str]) -> bool:
    with open(os.environ["FAKE_LOG"], "a") as log:
        print(*names, file=log)
    overlaps, faulted = os.environ.get("LLMC_DEPENDENT_LAUNCH") != "0", False
    for name in names:
        print(f"[ RUN      ] {name}", flush=True)
        if faulted and "--gtest_fail_fast" in sys.argv:
            print(f"[  SKIPPED ] {name} (0 ms)", flush=True)
            continue
        if "Hangs" in name and overlaps:
            time.sleep(600)
        if "Crashes" in name:
            os._exit(134)
        faulted |= "Faults" in name or ("Races" in name and overlaps)
        if faulted:
            print(f"an illegal memory access\n[  FAILED  ] {name}, where GetParam() = 1 (1 ms)")
        else:
            verdict = "  SKIPPED " if "Skips" in name else "       OK "
            print(f"[{verdict}] {name} (1 ms)", flush=True)
    return not faulted


if "--gtest_list_tests" in sys.argv:
    for test in selected(sys.argv[-1].removeprefix("--gtest_filter=")):
        print(test.replace(".", ".\n  ") + "  # GetParam() = 1")
else:
    sys.exit(0 if run(selected(os.environ["GTEST_FILTER"])) else 1)
