#include "runtime/artifact/Mesh.h"

#include <algorithm>
#include <charconv>

namespace llmc {
namespace {

std::string_view trimmed(std::string_view text) {
  const size_t first = std::min(text.find_first_not_of(' '), text.size());
  return text.substr(first, text.find_last_not_of(' ') + 1 - first);
}

bool isName(std::string_view text) {
  const auto isLetter = [](unsigned char each) { return std::isalpha(each) != 0 || each == '_'; };
  return !text.empty() && isLetter(text.front()) &&
         std::ranges::all_of(
             text, [&](unsigned char each) { return isLetter(each) || std::isdigit(each) != 0; });
}

Result<MeshAxis> parseAxis(std::string_view text) {
  const size_t equals = text.find('=');
  const std::string_view name = trimmed(text.substr(0, equals));
  if (equals == std::string_view::npos || !isName(name))
    return fail("'{}' is no mesh axis; write NAME=SIZE, as in batch=2,model=4", text);
  const std::string digits(trimmed(text.substr(equals + 1)));
  MeshAxis axis{std::string(name), 0};
  const char *end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, axis.size).ptr != end || axis.size < 1 ||
      axis.size > kMaxRanks)
    return fail("the mesh axis {} has size '{}', which is no number from 1 to {}", name, digits,
                kMaxRanks);
  return axis;
}

} // namespace

Result<Mesh> Mesh::parse(std::string_view text) {
  Mesh mesh;
  int64_t ranks = 1;
  for (size_t begin = 0; !text.empty() && begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    LLMC_ASSIGN(const MeshAxis axis, parseAxis(text.substr(begin, end - begin)));
    if (std::ranges::count(mesh.axes_, axis.name, &MeshAxis::name) > 0)
      return fail("the mesh names its axis {} twice", axis.name);
    ranks *= axis.size;
    if (ranks > kMaxRanks)
      return fail("the mesh {} has more than {} ranks", text, kMaxRanks);
    mesh.axes_.push_back(axis);
    begin = end + 1;
  }
  for (const std::string_view name : {kStageAxis, kBatchAxis})
    if (const auto axis = std::ranges::find(mesh.axes_, name, &MeshAxis::name);
        axis != mesh.axes_.end())
      std::rotate(mesh.axes_.begin(), axis, axis + 1);
  for (const MeshAxis &axis : mesh.axes_)
    for (int64_t prime = 2, rest = axis.size; rest > 1; ++prime)
      for (; rest % prime == 0; rest /= prime)
        mesh.primeAxes_.push_back({axis.name, prime});
  return mesh;
}

std::string Mesh::text() const {
  std::string text;
  for (const MeshAxis &axis : axes_)
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", axis.name, axis.size);
  return text;
}

AxisSet Mesh::axesNamed(std::string_view name) const {
  AxisSet axes = 0;
  for (size_t index = 0; index < primeAxes_.size(); ++index)
    if (primeAxes_[index].name == name)
      axes |= AxisSet{1} << index;
  return axes;
}

std::string Mesh::describe(AxisSet axes) const {
  std::string text;
  for (const MeshAxis &axis : axes_) {
    const int64_t part = size(axes & axesNamed(axis.name));
    if (part == 1)
      continue;
    text += text.empty() ? "" : ", ";
    text += part == axis.size ? axis.name : fmt::format("{} of {}", part, axis.name);
  }
  return text;
}

int64_t Mesh::size(AxisSet axes) const {
  int64_t size = 1;
  for (size_t index = 0; index < primeAxes_.size(); ++index)
    if ((axes >> index & 1) != 0)
      size *= primeAxes_[index].size;
  return size;
}

int64_t Mesh::rowsPerPass(int64_t rows, int64_t most) const {
  constexpr int64_t kPassesPerStage = 4;
  const int64_t passes = kPassesPerStage * stages() * replicas();
  return stages() == 1 ? most : std::clamp<int64_t>((rows + passes - 1) / passes, 1, most);
}

int64_t Mesh::place(int64_t rank, AxisSet axes) const {
  int64_t place = 0, stride = 1;
  for (size_t index = primeAxes_.size(); index-- > 0;) {
    const int64_t size = primeAxes_[index].size;
    if ((axes >> index & 1) != 0) {
      place += rank % size * stride;
      stride *= size;
    }
    rank /= size;
  }
  return place;
}

} // namespace llmc
