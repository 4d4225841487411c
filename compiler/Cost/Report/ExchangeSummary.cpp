// The table of a step's collectives.
#include "compiler/Cost/Report/Summary.h"
#include "runtime/base/Quantities.h"
#include "runtime/report/Scope.h"

namespace llmc::cost {

Table exchangesOf(const Report &report) {
  std::vector<Exchange> groups;
  Exchange total{.scope = "total"};
  for (Exchange each : report.exchanges) {
    each.scope = scopeInAnyLayer(each.scope);
    auto group = std::ranges::find_if(groups, [&](const Exchange &known) {
      return std::tie(known.scope, known.kind, known.axes, known.cause) ==
             std::tie(each.scope, each.kind, each.axes, each.cause);
    });
    if (group == groups.end())
      group = groups.insert(group, {each.scope, each.kind, each.axes, each.cause});
    for (Exchange *sum : {&*group, &total}) {
      sum->calls += each.calls;
      sum->bytes += each.bytes;
      sum->seconds += each.seconds;
    }
  }

  Table table{report.mesh.stages() > 1 ? "Collectives, over one rank of each stage"
                                       : "Collectives, on each rank",
              "<<<>>><",
              {"where", "kind", "over", "calls", "bytes", "time", "cause"}};
  const auto add = [&](const Exchange &each, std::string_view kind) {
    table.rows.push_back({{each.scope, std::string(kind), each.axes, fmt::format("{}", each.calls),
                           describeBytes(each.bytes),
                           each.seconds > 0 ? describeSeconds(each.seconds) : "-", each.cause}});
  };
  for (const Exchange &group : groups)
    add(group, llmc::nameOf(group.kind));
  add(total, "");
  return table;
}

} // namespace llmc::cost
