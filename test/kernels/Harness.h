// Plans a problem for a target and runs the routine on its device.
#pragma once

#include "kernels/problems/TrainingKernelLibrary.h"
#include "runtime/device/Device.h"
#include "test/kernels/Numbers.h"

#include <cstring>
#include <set>

namespace llmc::test {

enum class KernelTarget : uint8_t { Avx512Bf16, Avx512Vnni, Avx512, AvxVnni, Avx2, Portable, Cuda };

/// An operand's bytes, before a run and after it.
struct Operand {
  std::string bytes;
  bool writable = false;
  std::optional<size_t> sameAs; ///< An earlier operand, whose memory this one names again.

  static Operand input(const Numbers &numbers, DataType type) { return {encode(numbers, type)}; }
  template <typename Element>
  static Operand input(const std::vector<Element> &elements) {
    return {{reinterpret_cast<const char *>(elements.data()), elements.size() * sizeof(Element)}};
  }
  /// All ones, which is NaN or -1.
  static Operand output(int64_t bytes) { return {std::string(bytes, '\xff'), true}; }
  static Operand alias(size_t earlier) { return {.sameAs = earlier}; }
  static Operand updated(Operand operand) { return {std::move(operand.bytes), true}; }

  template <typename Element>
  std::vector<Element> as() const {
    std::vector<Element> elements(bytes.size() / sizeof(Element));
    std::memcpy(elements.data(), bytes.data(), bytes.size());
    return elements;
  }
};

/// The shared object built from code/TestCode.cpp.
CodeModule cpuTestCode();

/// Runs on every target. Each distinct CUDA source takes seconds to compile, and the stand-in for
/// the driver interprets every instruction, so these tests keep to few and small problems.
class KernelTest : public testing::TestWithParam<KernelTarget> {
public:
  bool onCuda() const { return GetParam() == KernelTarget::Cuda; }
  bool onStandin() const { return device_->name() == "CUDA stand-in"; }
  const KernelLibrary &library() const { return *library_; }

  /// Makes the problem's routine the one that run() runs.
  template <typename Problem>
  Status plan(const Problem &problem) {
    if constexpr (requires { library_->plan(problem); })
      return load(library_->plan(problem));
    else
      return load(training_->plan(problem));
  }
  template <typename Problem>
  Status planTransposed(const Problem &problem) {
    return load(training_->planTransposed(problem));
  }
  const Routine &routine() const { return routine_; }

  /// `counts`, and those on both sides of each change of variant, as far as `maxRows`.
  std::set<int64_t> rowCounts(std::set<int64_t> counts, int64_t maxRows) const;

  /// Also fails if the routine changes a read-only operand or leaves a counter above zero, and on
  /// the CPU if it writes just past a buffer.
  Status run(std::vector<Operand> &operands, const SymbolValues &sizes, bool decoding = false);

  std::mt19937 &random() { return random_; }

protected:
  void SetUp() override;
  void TearDown() override;

private:
  friend class HopperKernelTest;
  Status load(RoutinePlan plan);

  std::mt19937 random_{2026}; // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::unique_ptr<Device> device_;
  std::unique_ptr<KernelLibrary> library_;
  std::unique_ptr<TrainingKernelLibrary> training_;
  Routine routine_;
};

/// Plans for sm_90a. On the stand-in, the twins of its kernels run.
class HopperKernelTest : public KernelTest {
protected:
  void SetUp() override;
};

/// Sweeps of many problems, which cost little where nothing is compiled.
class CpuKernelTest : public KernelTest {};

/// The same two for weights in strips, whose kernels differ with VNNI.
class EncodedKernelTest : public KernelTest {};
class EncodedCpuKernelTest : public KernelTest {};

/// Runs on GPUs from sm_90 on.
class Fp8KernelTest : public KernelTest {
protected:
  void SetUp() override;
};

inline testing::AssertionResult succeeded(const Status &status) {
  return status.ok() ? testing::AssertionSuccess()
                     : testing::AssertionFailure() << status.message();
}

} // namespace llmc::test
