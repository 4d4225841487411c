"""llmc doctor names what the machine has, and tells a sound GPU from a broken one."""

import os
import re
import subprocess
import unittest

from harness import LlmcTest, cmake_setting

# Wraps cuBLASLt so that every matmul comes out a tenth too large.
SKEWED_CUBLAS = """
#define _GNU_SOURCE
#include <dlfcn.h>
typedef void *P;
int cublasLtMatmul(P library, P operation, P alpha, P a, P aLayout, P b, P bLayout, P beta, P c,
                   P cLayout, P d, P dLayout, P algorithm, P workspace, long bytes, P stream) {
  float skewed = 1.1f;
  __typeof__(cublasLtMatmul) *real = dlsym(RTLD_NEXT, "cublasLtMatmul");
  return real(library, operation, &skewed, a, aLayout, b, bLayout, beta, c, cLayout, d, dLayout,
              algorithm, workspace, bytes, stream);
}
"""


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class Doctor(LlmcTest):
    def doctor(self, status: int, seconds: int = 550) -> str:
        done = self.attempt("doctor", "--time-limit", seconds)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout

    def test_a_sound_gpu_passes(self) -> None:
        self.environment |= {"HF_TOKEN": "hunter2", "LLMC_API_KEY": "hunter2"}
        report = self.doctor(0)
        self.assertRegex(report, r"driver +for CUDA 13\.0, /.*libcuda\.so")
        self.assertRegex(report, r"GPU 0 +CUDA stand-in, sm_90, 6 multiprocessors, 1\.0+ GiB")
        for library in ("cuBLASLt", "NCCL", "NVRTC"):
            self.assertRegex(report, rf"{library} +\d+\.\d+.*, /")
        self.assertRegex(report, r"passed +generation.*\npassed +generation.*\npassed +training")
        self.assertNotIn("hunter2", report)
        self.assertEqual(list(self.scratch.iterdir()), [])

    def test_wrong_matmuls_fail_every_check(self) -> None:
        standin = self.environment["LD_LIBRARY_PATH"].split(":")[0]
        subprocess.run(
            [
                *(cmake_setting("CMAKE_C_COMPILER"), "-shared", "-fPIC", "-x", "c", "-"),
                *("-o", self.scratch / "libcublasLt.so.13", "-Wl,--no-as-needed"),
                *(f"-L{standin}", "-l:libcublasLt.so.12"),
            ],
            input=SKEWED_CUBLAS,
            text=True,
            check=True,
        )
        self.environment["LD_LIBRARY_PATH"] = f"{self.scratch}:{standin}"
        self.assertRegex(self.doctor(1), r"(FAILED .* is off by .*\n){3}")

    def test_a_command_that_fails_is_quoted(self) -> None:
        self.environment |= {"LLMC_STANDIN_MEMORY_MIB": "1"}
        self.assertRegex(
            self.doctor(1), r"FAILED +training.*on the GPU: llmc train: .*out of memory"
        )

    def test_the_time_limit_holds(self) -> None:
        self.environment |= {"LLMC_CACHE": str(self.scratch / "empty cache")}
        self.assertRegex(self.doctor(1, seconds=1), r"FAILED .*had not ended at the time limit")

    def test_a_driver_that_does_not_start_is_a_failure(self) -> None:
        self.environment |= {"LLMC_STANDIN_DRIVER": "0"}
        self.assertRegex(self.doctor(1), r"driver +not usable: .*DRIVER_MISMATCH")

    def test_an_old_driver_gets_the_toolkit_of_its_own_version(self) -> None:
        self.environment |= {"LLMC_STANDIN_SM": "0"}
        [nvrtc] = re.findall(r"NVRTC +[\d.]+, (.*)", self.doctor(0))
        for variable, version in (("CUDA_HOME", 13), ("CUDA_PATH", 12)):
            root = self.scratch / f"cuda-{version}"
            for folder in ("bin", "lib64"):
                (root / folder).mkdir(parents=True)
            (root / "bin/ptxas").touch()
            (root / f"lib64/libnvrtc.so.{version}").symlink_to(nvrtc)
            self.environment[variable] = str(root)
        self.assertRegex(self.doctor(0), r"cuBLASLt +13\.(?s:.*)ptxas .*cuda-13")
        self.environment |= {"LLMC_STANDIN_DRIVER": "12080"}
        report = self.doctor(0)
        self.assertRegex(report, r"cuBLASLt +12\.(?s:.*)ptxas .*cuda-12")
        if ".so.13" in nvrtc:
            self.assertRegex(report, r"NVRTC +not usable: .* is newer than the driver")

    def test_without_a_gpu_the_checks_are_skipped(self) -> None:
        self.environment |= {"LLMC_STANDIN_SM": "0"}
        report = self.doctor(0)
        self.assertRegex(report, r"driver +not usable: .*CUDA_ERROR_NO_DEVICE")
        self.assertRegex(report, r"skipped +there is no GPU")
