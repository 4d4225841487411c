// What a family makes of a config: a decoder-only transformer, by the options that many share. What
// only one has, it computes itself, in Layer::compute.
#pragma once

#include "kernels/abi/DataType.h"
#include "models/graph/Graph.h"

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace llmc::models {

class Builder;
struct Value;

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
};

/// The weights "name.weight" and, with a bias, "name.bias".
struct Projection {
  std::string name;
  bool bias = false;
  bool operator==(const Projection &) const = default;
};

/// Rotary embedding of each head's first 2 * frequencies.size() columns.
struct Rope {
  std::vector<float> frequencies; ///< Radians a position.
  double magnitude = 1;           ///< Multiplies the sines and cosines.
  /// If there are any, they serve a model that is compiled for more than `shortLength` positions.
  std::vector<float> longFrequencies;
  int64_t shortLength = 0;
  bool interleaved = false; ///< Neighbours make a pair, and not columns half of those apart.
  bool operator==(const Rope &) const = default;
};

struct Attention {
  int64_t heads = 0, keyValueHeads = 0, headSize = 0;
  /// Query, key and value; or one projection that gives the three side by side.
  std::vector<Projection> inputs;
  Projection output;
  std::string queryNorm, keyNorm; ///< Over each head, before RoPE. Empty for none.
  std::optional<Rope> rope;
  double scale = 1;
  std::optional<int64_t> window; ///< Counts the current token.
  std::optional<double> softCap;
};

/// down(activation(gate(x)) * up(x)), or without a gate down(activation(up(x))).
struct Mlp {
  int64_t width = 0;
  Activation activation = Activation::Silu;
  std::optional<Projection> gate; ///< If it is `up` too, that gives the two side by side.
  Projection up, down;
};

/// Each token goes to the `chosen` likeliest of `count` MLPs under the router's softmax.
struct Experts {
  int64_t count = 0, chosen = 0;
  bool renormalize = false; ///< The chosen probabilities are scaled to sum to 1.
  std::string router;
  std::string list; ///< Expert E's projections are called "list.E.name".
};

/// x += attention(norm(x)); x += mlp(norm(x)). Names are relative to the layer.
struct Layer {
  std::string attentionNorm, mlpNorm;
  std::string attentionOutputNorm, mlpOutputNorm; ///< Before the residual sum. Empty for none.
  Attention attention;
  Mlp mlp;
  std::optional<Experts> experts;
  /// From the layer's input to its output, in place of the above.
  std::function<Value(Builder &, const Layer &, const Value &)> compute;
  std::string name = "block"; ///< Of its function.
};

/// What only training does. Each is off at 0.
struct Regularizers {
  double attention = 0, residual = 0, embedding = 0; ///< Rates of dropout.
  double jitter = 0;                                 ///< Of the input of a layer's experts.
  double balance = 0;                                ///< The weight of the load-balancing loss.
};

struct Decoder {
  std::string family;
  DataType dataType = DataType::F32; ///< Of the checkpoint.
  int64_t vocabulary = 0, hidden = 0, maxPositions = 0;
  Norm norm;

  std::string embedding;
  std::string positionEmbedding;        ///< Empty for none.
  std::optional<double> embeddingScale; ///< Rounded to the model's type before it is applied.
  std::string layerList;                ///< Layer L's weights are called "layerList.L.name".
  std::vector<Layer> layers;
  std::string finalNorm;
  std::string head;
  bool tiedHead = false;
  double logitScale = 1;
  std::optional<double> logitSoftCap;
  Regularizers regularizers;

  bool inputMajorMatrices = false; ///< The layers' matrices are stored [in, out].
  bool inputMajorExperts = false;  ///< Their stacks of experts are stored [experts, in, out].
  std::string optionalPrefix;      ///< Stored names may have or lack this start.
  /// Stored tensors that are no weights, as in the `ignored` of transformer.checkpoint.
  std::vector<std::string> ignoredSuffixes;
  bool isWrapped = false; ///< It is the text model of a multimodal one.
  /// transformers loads only that part as a causal model, so PEFT knows the paths within it.
  bool adaptsAsTextModel = false;

  /// The path of one of its modules or tensors in the whole model.
  std::string pathOf(const std::string &name) const;
};

/// The key under which Builder::shared() has the first layer's input.
inline constexpr char kEmbedded[] = "embedded";

Graph graphOf(const Decoder &decoder);

} // namespace llmc::models
