#include "models/graph/Graph.h"

#include <numeric>
#include <set>

namespace llmc::models {
namespace {

int64_t countOwnParameters(const Function &function) {
  std::set<std::string> names;
  int64_t total = 0;
  for (const Node &node : function.nodes)
    if (node.op == "transformer.weight" && !node.attributes.contains("buffer") &&
        names.insert(std::get<std::string>(node.attributes.at("name"))).second) {
      const Shape &shape = node.results.front().shape;
      total += std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    }
  return total;
}

} // namespace

int64_t countParameters(const Graph &graph) {
  std::map<std::string, int64_t> byLayer;
  for (const Function &layer : graph.layers)
    byLayer[layer.name] = countOwnParameters(layer);
  int64_t total = countOwnParameters(graph.forward);
  for (const Node &node : graph.forward.nodes)
    if (const auto callee = node.attributes.find("callee"); callee != node.attributes.end())
      total += byLayer.at(std::get<std::string>(callee->second));
  return total;
}

} // namespace llmc::models
