#include "models/graph/Builder.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace llmc::models {
namespace {

const Type kIds{.element = Type::Element::I32};

Type withWidth(Type type, int64_t width) {
  type.shape.back() = width;
  return type;
}

const char *keywordOf(Activation function) {
  switch (function) {
  case Activation::Silu:
    return "silu";
  case Activation::GeluTanh:
    return "gelu_tanh";
  case Activation::GeluErf:
    return "gelu_erf";
  case Activation::Relu:
  case Activation::ReluSquared:
    break;
  }
  return "relu";
}

} // namespace

Builder::Builder(const Decoder &decoder)
    : decoder_(decoder), forward_(this), function_{"forward", {{"tokens", kIds}}} {}

Builder::Builder(Builder &forward, int64_t layer)
    : decoder_(forward.decoder_), forward_(&forward), layer_(layer),
      weightPrefix_(decoder_.layerList + ".{layer}.") {}

Value Builder::capture(const Value &value, std::string name) {
  assert(value.owner == forward_ && this != forward_);
  const Operand argument{.number = static_cast<int32_t>(captures_.size())};
  captures_.push_back(value);
  function_.arguments.emplace_back(name, value.type);
  return {this, argument, std::move(name), value.type};
}

Operand Builder::operandFor(const Value &value) {
  if (value.owner == this)
    return value.operand;
  const auto known = std::ranges::find(captures_, value.operand, &Value::operand);
  return known != captures_.end()
             ? Operand{.number = static_cast<int32_t>(known - captures_.begin())}
             : capture(value, value.name).operand;
}

Value Builder::append(Node node, const std::vector<Value> &operands) {
  for (const Value &operand : operands)
    node.operands.push_back(operandFor(operand));
  std::erase_if(node.attributes,
                [](const auto &entry) { return entry.second == Attribute(false); });
  Value result{this,
               {static_cast<int32_t>(function_.nodes.size())},
               node.name,
               node.results.empty() ? Type() : node.results.front()};
  function_.nodes.push_back(std::move(node));
  return result;
}

Value Builder::compute(const char *op, std::string name, const std::vector<Value> &operands,
                       std::vector<Type> results, Attributes attributes) {
  return append({op, std::move(name), scope_, {}, std::move(results), std::move(attributes)},
                operands);
}

Value Builder::resultOf(const Value &first, int32_t number, std::string name) const {
  const int32_t node = first.operand.node;
  return {first.owner, {node, number}, std::move(name), function_.nodes[node].results[number]};
}

Function Builder::finish(const std::vector<Value> &results) {
  append({"func.return", "return"}, results);
  return std::move(function_);
}

Value Builder::call(Builder &layer, const Value &result, const std::string &name,
                    std::vector<Function> &layers) {
  std::vector<Value> results = {result};
  for (const auto &[key, value] : layer.shares_)
    results.push_back(value);
  Function function = layer.finish(results);
  const auto known = std::ranges::find_if(layers, [&](const Function &other) {
    return other.arguments == function.arguments && other.nodes == function.nodes;
  });
  const std::string number = std::to_string(layer.layer_);
  function.name = known != layers.end()                                   ? known->name
                  : std::ranges::count(layers, name, &Function::name) > 0 ? name + number
                                                                          : name;
  Node node{"transformer.layer", "layer" + number};
  node.attributes = {{"number", layer.layer_}, {"callee", function.name}};
  std::ranges::transform(results, std::back_inserter(node.results), &Value::type);
  if (known == layers.end())
    layers.push_back(std::move(function));
  Value first = append(std::move(node), layer.captures_);
  for (int32_t place = 0; const auto &[key, value] : layer.shares_)
    known_[key] = resultOf(first, ++place, key);
  return first;
}

Value Builder::tokens() const { return {forward_, {}, "tokens", kIds}; }

Value Builder::once(const std::string &key, const std::function<Value(Builder &)> &make) {
  if (!forward_->known_.contains(key)) {
    const std::string scope = forward_->scope_;
    forward_->known_.emplace(key, make(*forward_));
    forward_->scope_ = scope;
  }
  return shared(key);
}

Value Builder::positions() {
  return once("positions", [](Builder &outer) {
    return outer.append({.op = "transformer.positions", .name = "positions", .results = {kIds}},
                        {});
  });
}

std::pair<Value, Value> Builder::angles(const Rope &rope) {
  auto &tables = forward_->angles_;
  auto table = std::ranges::find(tables, rope, &std::pair<Rope, Value>::first);
  if (table == tables.end()) {
    const Type type{{std::ssize(rope.frequencies)}};
    Node node{"transformer.rotary_angles",        "angles", "rotary", {}, {type, type},
              {{"frequencies", rope.frequencies}}};
    if (static_cast<float>(rope.magnitude) != 1)
      node.attributes["scale"] = static_cast<float>(rope.magnitude);
    if (!rope.longFrequencies.empty())
      node.attributes.insert(
          {{"short_length", rope.shortLength}, {"long_frequencies", rope.longFrequencies}});
    table = tables.emplace(table, rope, forward_->append(std::move(node), {positions()}));
  }
  return {forward_->resultOf(table->second, 0, "cos"), forward_->resultOf(table->second, 1, "sin")};
}

Value Builder::tensor(std::string name, const std::string &stored, Shape shape, Attributes more) {
  more["name"] = decoder_.pathOf(weightPrefix_ + stored);
  return append(
      {"transformer.weight", std::move(name), "", {}, {{std::move(shape), false}}, std::move(more)},
      {});
}

Value Builder::weight(std::string name, const std::string &module, Shape shape, Attributes more) {
  return tensor(std::move(name), module + ".weight", std::move(shape), std::move(more));
}

Value Builder::buffer(std::string name, const std::string &stored, int64_t size) {
  return tensor(std::move(name), stored, {size}, {{"buffer", true}});
}

Value Builder::embed(std::string name, const Value &ids, const Value &table,
                     std::optional<double> scale) {
  return compute("transformer.embedding", std::move(name), {ids, table}, {{{table.width()}}},
                 {{"scale", scale ? Attribute(static_cast<float>(*scale)) : false}});
}

Value Builder::linear(std::string name, const Value &input, const Value &matrix) {
  return compute("transformer.linear", std::move(name), {input, matrix},
                 {{{matrix.type.shape[0]}}});
}

Value Builder::project(const std::string &name, const Projection &projection, const Value &input,
                       int64_t outputs) {
  const Value matrix = weight(name + "_weight", projection.name, {outputs, input.width()},
                              {{"transposed", decoder_.inputMajorMatrices}});
  if (!projection.bias)
    return linear(name, input, matrix);
  const Value vector = tensor(name + "_bias", projection.name + ".bias", {outputs});
  return apply("transformer.bias", name, {linear(name + "_matmul", input, matrix), vector});
}

Value Builder::norm(const std::string &name, const std::string &module, const Value &input,
                    std::optional<Norm> own) {
  if (module.empty())
    return input;
  const auto [kind, epsilon] = own.value_or(decoder_.norm);
  const Value gain = weight(name + "_gain", module, {input.width()});
  if (kind == Norm::Kind::Layer)
    return apply("transformer.layer_norm", name,
                 {input, gain, tensor(name + "_shift", module + ".bias", {input.width()})},
                 {{"eps", static_cast<float>(epsilon)}});
  return apply(
      "transformer.rms_norm", name, {input, gain},
      {{"eps", static_cast<float>(epsilon)}, {"unit_offset", kind == Norm::Kind::RmsPlusOne}});
}

Value Builder::normalize(const std::string &name, const Value &input) {
  return divideByLength(name, input, 1.0 / static_cast<double>(input.width()),
                        decoder_.norm.epsilon);
}

Value Builder::divideByLength(const std::string &name, const Value &input, double weight,
                              double epsilon) {
  const Value sum = reduce(name + "_squares", "sum", multiply(name + "_squared", input, input));
  const Value mean = scale(name + "_mean", sum, weight);
  const Value padded = add(name + "_padded", mean, splat("epsilon", epsilon, mean));
  return multiply(name, input, apply("math.rsqrt", name + "_factor", {padded}));
}

Value Builder::activate(std::string name, Activation function, const Value &input) {
  const Value result = apply("transformer.activation", std::move(name), {input},
                             {{"function", Keyword{keywordOf(function)}}});
  return function == Activation::ReluSquared ? multiply("squared", result, result) : result;
}

Value Builder::dropout(std::string name, const Value &input, double rate, bool isJitter) {
  if (rate == 0)
    return input;
  return apply("transformer.dropout", std::move(name), {input},
               {{"rate", static_cast<float>(rate)}, {"jitter", isJitter}});
}

Value Builder::sigmoid(std::string name, const Value &input) {
  return apply("transformer.activation", std::move(name), {input},
               {{"function", Keyword{"sigmoid"}}});
}

Value Builder::softplus(const std::string &name, const Value &input) {
  // Past 20 it equals its input in f32, and the exponential would soon overflow.
  const Value grown = apply("math.exp", name + "_exp", {atMost(name + "_capped", input, 20)});
  return apply("arith.maximumf", name, {input, apply("math.log1p", name + "_log", {grown})});
}

Value Builder::reduce(std::string name, const char *kind, const Value &input) {
  return compute("transformer.reduce", std::move(name), {input}, {withWidth(input.type, 1)},
                 {{"kind", Keyword{kind}}});
}

Value Builder::apply(const char *op, std::string name, const std::vector<Value> &operands,
                     Attributes attributes) {
  return compute(op, std::move(name), operands, {operands.front().type}, std::move(attributes));
}

Value Builder::binary(const char *op, const std::string &name, const Value &left,
                      const Value &right) {
  return apply(op, name, {left, broadcast(name + "_operand", right, left.type.shape)});
}

Value Builder::add(const std::string &name, const Value &left, const Value &right) {
  return binary("arith.addf", name, left, right);
}

Value Builder::multiply(const std::string &name, const Value &left, const Value &right) {
  return binary("arith.mulf", name, left, right);
}

Value Builder::divide(const std::string &name, const Value &left, const Value &right) {
  return binary("arith.divf", name, left, right);
}

Value Builder::compare(const std::string &name, const char *predicate, const Value &left,
                       const Value &right) {
  return compute("arith.cmpf", name, {left, broadcast(name + "_operand", right, left.type.shape)},
                 {{left.type.shape, true, Type::Element::I1}}, {{"predicate", Keyword{predicate}}});
}

Value Builder::select(std::string name, const Value &condition, const Value &chosen,
                      const Value &otherwise) {
  return compute("arith.select", std::move(name), {condition, chosen, otherwise}, {chosen.type});
}

Value Builder::scale(const std::string &name, const Value &input, double factor) {
  return factor == 1 ? input : multiply(name, input, splat(name + "_by", factor, input));
}

Value Builder::atMost(const std::string &name, const Value &input, double most) {
  return apply("arith.minimumf", name, {input, splat(name + "_limit", most, input)});
}

Value Builder::splat(std::string name, double number, const Value &like) {
  return append({"transformer.splat",
                 std::move(name),
                 "",
                 {},
                 {{like.type.shape}},
                 {{"value", static_cast<float>(number)}}},
                {});
}

Value Builder::reshape(std::string name, const Value &input, Shape shape) {
  return append(
      {.op = "transformer.reshape", .name = std::move(name), .results = {{std::move(shape)}}},
      {input});
}

Value Builder::slice(std::string name, const Value &input, int64_t begin, int64_t end) {
  return append({"transformer.slice",
                 std::move(name),
                 "",
                 {},
                 {withWidth(input.type, end - begin)},
                 {{"begin", begin}, {"end", end}}},
                {input});
}

Value Builder::concat(std::string name, const std::vector<Value> &parts) {
  int64_t width = 0;
  for (const Value &part : parts)
    width += part.width();
  return append({.op = "transformer.concat",
                 .name = std::move(name),
                 .results = {withWidth(parts.front().type, width)}},
                parts);
}

Value Builder::broadcast(std::string name, const Value &input, const Shape &shape) {
  if (input.type == Type{shape})
    return input;
  return append({.op = "transformer.broadcast", .name = std::move(name), .results = {{shape}}},
                {input});
}

} // namespace llmc::models
