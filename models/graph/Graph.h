// A model's forward pass as plain data, with one node for each op of the transformer dialect that
// the importer will make. It needs no MLIR, so the runtime can compare what two configs compute.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace llmc::models {

using Shape = std::vector<int64_t>;

struct Type {
  enum class Element : uint8_t { F32, I32, I1 };

  Shape shape;
  bool isPerToken = true; ///< The axes of batch and length come before `shape`.
  Element element = Element::F32;
  bool operator==(const Type &) const = default;
};

/// A case of the enum that its attribute holds, such as "silu".
struct Keyword {
  std::string text;
  bool operator==(const Keyword &) const = default;
};

/// A flag that is false is left out.
using Attribute = std::variant<bool, int64_t, float, std::string, std::vector<float>, Keyword>;
using Attributes = std::map<std::string, Attribute>;

/// A node's result, or with kArgument an argument of the function.
struct Operand {
  static constexpr int32_t kArgument = -1;

  int32_t node = kArgument, number = 0;
  bool operator==(const Operand &) const = default;
};

struct Node {
  std::string op;    ///< With its dialect.
  std::string name;  ///< What its result is printed as.
  std::string scope; ///< Empty if it does no arithmetic.
  std::vector<Operand> operands;
  std::vector<Type> results;
  Attributes attributes;
  bool operator==(const Node &) const = default;
};

struct Function {
  std::string name;
  std::vector<std::pair<std::string, Type>> arguments;
  std::vector<Node> nodes; ///< The last returns.
  bool operator==(const Function &) const = default;
};

struct Graph {
  std::vector<Function> layers; ///< One for each different layer.
  Function forward;
  bool operator==(const Graph &) const = default;
};

/// A tied matrix counts once, and a buffer not at all.
int64_t countParameters(const Graph &graph);

} // namespace llmc::models
