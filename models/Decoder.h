// A decoder-only transformer in plain data: what a family makes of a config, and all that the
// importer needs to build the IR.
#pragma once

#include "kernels/abi/DataType.h"

#include <optional>
#include <string>
#include <vector>

namespace llmc::models {

enum class Activation : uint8_t { Silu, GeluTanh, GeluErf, Relu, ReluSquared };

/// All the norms of a model are of one kind. A norm called N has the weight "N.weight".
struct Norm {
  enum class Kind : uint8_t {
    Rms,
    RmsPlusOne, ///< Scales by 1 + weight.
    Layer,      ///< Subtracts the mean too, and adds "N.bias".
  };
  Kind kind = Kind::Rms;
  double epsilon = 0;
  bool operator==(const Norm &) const = default;
};

/// The weights "name.weight" and, with a bias, "name.bias".
struct Projection {
  std::string name;
  bool bias = false;
  bool operator==(const Projection &) const = default;
};

/// Half-split rotary embedding of each head's first 2 * frequencies.size() columns.
struct Rope {
  std::vector<float> frequencies; ///< Radians a position.
  double magnitude = 1;           ///< Multiplies the sines and cosines.
  bool operator==(const Rope &) const = default;
};

struct Attention {
  int64_t heads = 0, keyValueHeads = 0, headSize = 0;
  /// Query, key and value; or one projection that gives the three side by side.
  std::vector<Projection> inputs;
  Projection output;
  std::string queryNorm, keyNorm; ///< Over each head, before RoPE. Empty for none.
  double scale = 1;
  std::optional<int64_t> window; ///< Counts the current token.
  std::optional<double> softCap;
  bool operator==(const Attention &) const = default;
};

/// output(C * conv(B * x)), where `input` gives B, C and x side by side.
struct GatedConvolution {
  Projection input, filter, output;
  int64_t taps = 0;

  bool operator==(const GatedConvolution &) const = default;
};

/// down(activation(gate(x)) * up(x)), or without a gate down(activation(up(x))).
struct Mlp {
  int64_t width = 0;
  Activation activation = Activation::Silu;
  std::optional<Projection> gate;
  Projection up, down;
  bool operator==(const Mlp &) const = default;
};

/// Each token goes to the `chosen` likeliest of `count` MLPs under the router's softmax.
struct Experts {
  int64_t count = 0, chosen = 0;
  bool renormalize = false; ///< The chosen probabilities are scaled to sum to 1.
  std::string router;
  std::string list; ///< Expert E's projections are called "list.E.name".
  bool operator==(const Experts &) const = default;
};

/// x += attention(norm(x)); x += mlp(norm(x)). Names are relative to the layer.
struct Layer {
  std::string attentionNorm, mlpNorm;
  std::string attentionOutputNorm, mlpOutputNorm; ///< Before the residual sum. Empty for none.
  Attention attention;
  std::optional<GatedConvolution> convolution; ///< In place of the attention.
  Mlp mlp;
  std::optional<Experts> experts;
  bool operator==(const Layer &) const = default;
};

struct Decoder {
  std::string family;
  DataType dataType = DataType::F32; ///< Of the checkpoint.
  int64_t vocabulary = 0, hidden = 0, maxPositions = 0;
  Norm norm;
  std::optional<Rope> rope;

  std::string embedding;
  std::string positionEmbedding;        ///< Empty for none.
  std::optional<double> embeddingScale; ///< Rounded to the model's type before it is applied.
  std::string layerList;                ///< Layer L's weights are called "layerList.L.name".
  std::vector<Layer> layers;
  std::string finalNorm;
  std::string head;
  bool tiedHead = false;
  std::optional<double> logitSoftCap;

  bool inputMajorMatrices = false; ///< The layers' matrices are stored [in, out].
  std::string optionalPrefix;      ///< Stored names may have or lack this start.
  /// Stored tensors whose names end in these whole dotted parts are no weights.
  std::vector<std::string> ignoredSuffixes;
  bool operator==(const Decoder &) const = default;
};

/// A tied matrix counts once.
int64_t countParameters(const Decoder &decoder);

} // namespace llmc::models
