// Writes one function of a Graph. A family composes its layer from these and from Blocks.h.
#pragma once

#include "models/Decoder.h"

namespace llmc::models {

struct Value {
  const Builder *owner = nullptr;
  Operand operand;
  std::string name;
  Type type;

  int64_t width() const { return type.shape.back(); }
};

/// Most functions append one op, and take first the name that its result is printed as. A layer may
/// use any value of the forward function, which then becomes its argument.
class Builder {
public:
  /// Of the forward function. It borrows `decoder`.
  explicit Builder(const Decoder &decoder);
  /// Of one layer, whose weights are named within it. It borrows `forward`.
  Builder(Builder &forward, int64_t layer);

  Builder &forward() { return *forward_; }
  const Regularizers &regularizers() const { return decoder_.regularizers; }
  int64_t layer() const { return layer_; }
  /// The scope of the computing ops from here on.
  void enter(std::string scope) { scope_ = std::move(scope); }

  // These are the forward function's, whichever builder is asked.
  Value tokens() const;
  Value positions();
  /// The cosines and the sines.
  std::pair<Value, Value> angles(const Rope &rope);
  /// What `make` built there when `key` was first asked for.
  Value once(const std::string &key, const std::function<Value(Builder &)> &make);

  /// Makes `value` a further result of this layer, which later ones get from shared().
  void share(const std::string &key, const Value &value) { shares_.emplace_back(key, value); }
  Value shared(const std::string &key) const { return forward_->known_.at(key); }

  /// The stored tensor of that name.
  Value tensor(std::string name, const std::string &stored, Shape shape, Attributes more = {});
  /// The stored tensor "module.weight".
  Value weight(std::string name, const std::string &module, Shape shape, Attributes more = {});
  /// A vector that training leaves as it is.
  Value buffer(std::string name, const std::string &stored, int64_t size);

  Value embed(std::string name, const Value &ids, const Value &table, std::optional<double> scale);
  Value linear(std::string name, const Value &input, const Value &matrix);
  /// One of a layer's matmuls, with its bias.
  Value project(const std::string &name, const Projection &projection, const Value &input,
                int64_t outputs);
  /// A norm over the last axis, by default the model's, or `input` itself if `module` is empty.
  Value norm(const std::string &name, const std::string &module, const Value &input,
             std::optional<Norm> own = std::nullopt);
  /// `input / sqrt(weight * sum(input^2) + epsilon)` over the last axis.
  Value divideByLength(const std::string &name, const Value &input, double weight, double epsilon);
  /// An RMS norm with no gain.
  Value normalize(const std::string &name, const Value &input);
  Value activate(std::string name, Activation function, const Value &input);
  /// `input` itself at a rate of 0.
  Value dropout(std::string name, const Value &input, double rate, bool isJitter = false);
  Value sigmoid(std::string name, const Value &input);
  Value softplus(const std::string &name, const Value &input);
  /// "sum" or "max" of the last axis, which keeps the size 1.
  Value reduce(std::string name, const char *kind, const Value &input);

  /// An op of `arith` or `math`, or one whose result is likewise of its first operand's type.
  Value apply(const char *op, std::string name, const std::vector<Value> &operands,
              Attributes attributes = {});
  // The right operand of these is broadcast to the left one's shape.
  Value add(const std::string &name, const Value &left, const Value &right);
  Value multiply(const std::string &name, const Value &left, const Value &right);
  Value divide(const std::string &name, const Value &left, const Value &right);
  /// `predicate` is one of arith.cmpf.
  Value compare(const std::string &name, const char *predicate, const Value &left,
                const Value &right);
  Value select(std::string name, const Value &condition, const Value &chosen,
               const Value &otherwise);
  Value scale(const std::string &name, const Value &input, double factor);
  Value atMost(const std::string &name, const Value &input, double most);

  Value splat(std::string name, double number, const Value &like);
  Value reshape(std::string name, const Value &input, Shape shape);
  Value slice(std::string name, const Value &input, int64_t begin, int64_t end);
  Value concat(std::string name, const std::vector<Value> &parts);
  /// To each token. It gives `input` itself if that already has the shape.
  Value broadcast(std::string name, const Value &input, const Shape &shape);

  /// Any op that does arithmetic. Its further results come from resultOf().
  Value compute(const char *op, std::string name, const std::vector<Value> &operands,
                std::vector<Type> results, Attributes attributes = {});
  Value resultOf(const Value &first, int32_t number, std::string name) const;

  /// Calls a finished layer, under `name` unless an equal one is among `layers`, and gives its
  /// first result.
  Value call(Builder &layer, const Value &result, const std::string &name,
             std::vector<Function> &layers);
  Function finish(const std::vector<Value> &results);
  /// Makes a value of the forward function the next argument of this layer.
  Value capture(const Value &value, std::string name);

private:
  Value append(Node node, const std::vector<Value> &operands);
  Operand operandFor(const Value &value);
  Value binary(const char *op, const std::string &name, const Value &left, const Value &right);

  const Decoder &decoder_;
  Builder *forward_;
  int64_t layer_ = 0;
  std::string weightPrefix_, scope_;
  Function function_;
  std::vector<Value> captures_; ///< By argument.
  std::vector<std::pair<std::string, Value>> shares_;
  std::map<std::string, Value> known_;
  std::vector<std::pair<Rope, Value>> angles_;
};

} // namespace llmc::models
