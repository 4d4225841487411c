#include "compiler/Cost/Report/Formulas.h"

namespace llmc::cost {
namespace {

/// Each formula counts training as three forward passes.
class Formulas {
public:
  explicit Formulas(const FormulaInputs &inputs)
      : inputs_(inputs), scenario_(inputs.scenario), tokens_(scenario_.tokens()),
        passes_(scenario_.phase == Phase::Train ? 3 : 1) {}

  Result<Count> megatron() const {
    LLMC_ASSIGN(const DecoderShape shape, wholeSequences());
    Count forward = head(shape);
    for (const BlockShape &block : shape.blocks)
      forward += weights(shape, block) + attention(block, Pairs::Half);
    return passes_ * forward;
  }

  Result<Count> maxText() const {
    LLMC_ASSIGN(const DecoderShape shape, wholeSequences());
    Count forward = head(shape);
    for (const BlockShape &block : shape.blocks) {
      const Count length = scenario_.length;
      const Count window = block.window > 0 ? std::min<Count>(block.window, length) : length;
      forward += weights(shape, block) + 2 * tokens_ * shape.hidden * block.experts +
                 2 * (2 * length - window) * window * scenario_.batch * block.queryWidth;
    }
    return passes_ * forward;
  }

  /// Equation 3 of Narayanan et al. 2021: 96 B s L h^2 (1 + s / 6h + V / 16Lh).
  Result<Count> narayanan() const {
    LLMC_TRY(recomputes());
    LLMC_ASSIGN(const DecoderShape shape, wholeSequences());
    for (const BlockShape &block : shape.blocks) {
      if (block.queryWidth != shape.hidden || block.keyWidth != shape.hidden)
        return fail("it needs queries and keys as wide as the hidden state");
      if (block.gated || block.experts > 0 || block.mlpWidth != 4 * shape.hidden)
        return fail("it needs one ungated MLP, four times as wide as the hidden state");
    }
    const Count hidden = shape.hidden, layers = shape.blocks.size();
    return tokens_ * hidden *
           (96 * layers * hidden + 16 * layers * scenario_.length + 6 * shape.vocabulary);
  }

  Result<Count> palm() const {
    LLMC_ASSIGN(Count flops, sixN());
    LLMC_ASSIGN(const DecoderShape shape, wholeSequences());
    for (const BlockShape &block : shape.blocks)
      flops += passes_ * attention(block, Pairs::Full);
    return flops;
  }

  Result<Count> sixN() const {
    LLMC_TRY(trainsAll());
    if (inputs_.hasExperts)
      return fail("it counts every expert, and a token uses only some");
    return 2 * passes_ * inputs_.parameters * tokens_;
  }

  Result<Count> eightN() const {
    LLMC_TRY(recomputes());
    LLMC_ASSIGN(const Count six, sixN());
    return six / 6 * 8;
  }

private:
  Status trainsAll() const {
    return scenario_.phase == Phase::Train && inputs_.hasFrozenWeights
               ? fail("it counts a gradient for every weight, and the model's are frozen")
               : Status();
  }

  Status recomputes() const {
    return scenario_.phase == Phase::Train ? Status() : fail("it is for training alone");
  }

  Result<DecoderShape> wholeSequences() const {
    LLMC_TRY(trainsAll());
    if (scenario_.phase == Phase::Decode)
      return fail("it is for whole sequences");
    return inputs_.shape;
  }

  /// A block's forward matmuls, without the router.
  Count weights(const DecoderShape &shape, const BlockShape &block) const {
    const int64_t mlp =
        block.mlpWidth * (block.gated ? 3 : 2) * std::max<int64_t>(block.expertsPerToken, 1);
    return 2 * tokens_ * shape.hidden * (2 * block.queryWidth + 2 * block.keyWidth + mlp);
  }

  Count attention(const BlockShape &block, Pairs pairs) const {
    return scenario_.attentionFlops(4 * block.queryWidth, 0, pairs);
  }

  Count head(const DecoderShape &shape) const {
    return 2 * tokens_ * shape.hidden * shape.vocabulary;
  }

  const FormulaInputs &inputs_;
  const Scenario &scenario_;
  Count tokens_, passes_;
};

} // namespace

std::vector<Estimate> applyFormulas(const FormulaInputs &inputs) {
  const Formulas formulas(inputs);
  return {
      {"megatron", "Megatron", "half the square; no windows, no router", formulas.megatron()},
      {"maxtext", "MaxText", "half the square, less what windows hide", formulas.maxText()},
      {"palm", "PaLM", "every parameter multiplies; the whole square", formulas.palm()},
      {"6n", inputs.scenario.phase == Phase::Train ? "6N" : "6N (2N forward)",
       "every parameter multiplies; no attention", formulas.sixN()},
      {"8n", "ColossalAI 8N", "6N and one recomputed forward pass", formulas.eightN()},
      {"narayanan", "Narayanan 2021", "the whole square; every layer recomputed",
       formulas.narayanan()},
  };
}

} // namespace llmc::cost
