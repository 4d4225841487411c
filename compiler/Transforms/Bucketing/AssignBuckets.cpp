#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/WorkloadBuckets.h"
#include "compiler/Passes.h"

#include <bit>
#include <set>

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_ASSIGNBUCKETS
#include "compiler/Passes.h.inc"

namespace {

/// Scoring holds the logits of every token of a step, so its steps are kept short.
constexpr int64_t kMaxScoreTokens = 512;

/// Beside one pick for each sequence, so that any one of them can check 15 drafted tokens.
constexpr int64_t kExtraPicks = 15;
/// For the log-probabilities of a prompt, which take a pick for each token.
constexpr int64_t kManyPicks = 128;
/// Of a step's buffers together. Below it, no sum of their sizes overflows.
constexpr double kMaxActivationBytes = 0x1p60;

double activationBytes(exec::ProgramOp program) {
  double bytes = 0;
  for (exec::AllocOp alloc : program.getOps<exec::AllocOp>())
    bytes += static_cast<double>(program.maxRows(alloc.getRows())) * alloc.getRowBytes();
  return bytes;
}

/// Doubles from `first` until the gap reaches `stride`, which bounds both the share of padding and
/// the number of buckets.
std::vector<int64_t> doublingBuckets(int64_t first, int64_t stride, int64_t last) {
  std::vector<int64_t> buckets;
  for (int64_t size = first; size < last; size += std::min(size, stride))
    buckets.push_back(size);
  buckets.push_back(last);
  return buckets;
}

struct AssignBuckets : impl::AssignBucketsBase<AssignBuckets> {
  using Base::Base;

  void assign(exec::ProgramOp program) {
    if (program.getSymName() == kDecode) {
      const std::vector<int64_t> rows = doublingBuckets(1, 8, maxBatch);
      program.setTokenBuckets(rows);
      program.setSequenceBuckets(rows);
      std::set<int64_t> given(contextBuckets.begin(), contextBuckets.end());
      given.erase(given.upper_bound(maxLength), given.end());
      given.insert(maxLength);
      program.setContextBuckets(contextBuckets.empty() ? evenBuckets(bucketSize, maxLength)
                                                       : std::vector(given.begin(), given.end()));
      return;
    }
    if (program.getSymName() == kUpdate) {
      const std::vector<int64_t> one = {1};
      program.setTokenBuckets(one);
      program.setSequenceBuckets(one);
      return program.setContextBuckets(one);
    }
    // Training needs its sequences whole.
    int64_t tokens = maxBatch * maxLength;
    if (program.getSymName() != kTrain && program.getSymName() != kEvaluate)
      tokens = std::min<int64_t>(tokens, prefillChunk);
    if (program.getSymName() == kScore)
      tokens = std::min(tokens, kMaxScoreTokens);
    // A step that checks drafts has few tokens, and each padding token would read its experts.
    const int64_t fewest = program.getSymName() == kPrefill ? 2 : 8;
    program.setTokenBuckets(doublingBuckets(
        fewest, std::max<int64_t>(64, std::bit_floor<uint64_t>(tokens / 32)), tokens));
    program.setSequenceBuckets(doublingBuckets(1, tokens, std::min<int64_t>(maxBatch, tokens)));
    if (program.getSymName() == kPrefill) {
      std::vector<int64_t> picks = *program.getSequenceBuckets();
      for (const int64_t most : {picks.back() + kExtraPicks, kManyPicks})
        if (std::min(most, tokens) > picks.back())
          picks.push_back(std::min(most, tokens));
      program.setPickBuckets(picks);
    }
    // Only decode's grids follow the context. Elsewhere more buckets would be equal graphs.
    program.setContextBuckets(evenBuckets(0, maxLength));
  }

  void runOnOperation() override {
    for (exec::ProgramOp program : getOperation().getOps<exec::ProgramOp>()) {
      assign(program);
      if (activationBytes(program) > kMaxActivationBytes) {
        emitError(program.getLoc()) << "the activations of the " << program.getSymName()
                                    << " step pass the limit of 2^60 bytes";
        return signalPassFailure();
      }
    }
  }
};

} // namespace
} // namespace llmc
