#include "compiler/Transforms/Memory/Occupancy.h"

#include <algorithm>

namespace llmc {
namespace {

bool overlap(Interval one, Interval other) {
  return std::max(one.begin, other.begin) < std::min(one.end, other.end);
}

bool covers(Interval outer, Interval inner) {
  return outer.begin <= inner.begin && inner.end <= outer.end;
}

void join(std::map<int64_t, int64_t> &ranges, Interval bytes) {
  auto next = ranges.upper_bound(bytes.begin);
  const bool extends = next != ranges.begin() && std::prev(next)->second >= bytes.begin;
  int64_t &end = (extends ? std::prev(next) : ranges.emplace_hint(next, bytes.begin, 0))->second;
  end = std::max(end, bytes.end);
  for (; next != ranges.end() && next->first <= end; next = ranges.erase(next))
    end = std::max(end, next->second);
}

} // namespace

void Occupancy::take(std::unique_ptr<Node> &node, Interval span, Interval time, Interval bytes) {
  if (!overlap(span, time))
    return;
  if (!node)
    node = std::make_unique<Node>();
  join(node->sometime, bytes);
  if (covers(time, span))
    return join(node->throughout, bytes);
  const int64_t middle = (span.begin + span.end) / 2;
  take(node->halves[0], {span.begin, middle}, time, bytes);
  take(node->halves[1], {middle, span.end}, time, bytes);
}

void Occupancy::collect(const Node *node, Interval span, Interval time,
                        std::vector<Interval> &taken) {
  if (!node || !overlap(span, time))
    return;
  const bool whole = covers(time, span);
  for (const auto &[begin, end] : whole ? node->sometime : node->throughout)
    taken.push_back({begin, end});
  if (whole)
    return;
  const int64_t middle = (span.begin + span.end) / 2;
  collect(node->halves[0].get(), {span.begin, middle}, time, taken);
  collect(node->halves[1].get(), {middle, span.end}, time, taken);
}

} // namespace llmc
