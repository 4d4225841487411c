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

void Occupancy::take(size_t node, Interval span, Interval time, Interval bytes) {
  if (!overlap(span, time))
    return;
  join(nodes_[node].sometime, bytes);
  if (covers(time, span))
    return join(nodes_[node].throughout, bytes);
  const int64_t middle = (span.begin + span.end) / 2;
  take(2 * node, {span.begin, middle}, time, bytes);
  take(2 * node + 1, {middle, span.end}, time, bytes);
}

void Occupancy::collect(size_t node, Interval span, Interval time,
                        std::vector<Interval> &taken) const {
  if (!overlap(span, time) || nodes_[node].sometime.empty())
    return;
  const bool whole = covers(time, span);
  for (const auto &[begin, end] : whole ? nodes_[node].sometime : nodes_[node].throughout)
    taken.push_back({begin, end});
  if (whole)
    return;
  const int64_t middle = (span.begin + span.end) / 2;
  collect(2 * node, {span.begin, middle}, time, taken);
  collect(2 * node + 1, {middle, span.end}, time, taken);
}

} // namespace llmc
