#include "runtime/checkpoint/ExpertFactors.h"

#include "runtime/checkpoint/Adapter.h"
#include "runtime/checkpoint/SafetensorsWriter.h"

#include <cstring>

namespace llmc {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// One tensor of the new file, and those that it is made of, by expert and part.
struct Stack {
  std::map<std::pair<int64_t, int64_t>, const StoredTensor *> parts;
  bool isInterleaved = false;

  int64_t experts() const { return parts.rbegin()->first.first + 1; }
  std::vector<int64_t> shape() const {
    const std::vector<int64_t> &one = parts.begin()->second->shape;
    const int64_t rows = one[0] * std::ssize(parts);
    return isInterleaved ? std::vector{rows / experts(), one[1] * experts()}
                         : std::vector{rows, one[1]};
  }
};

Status append(const Stack &stack, SafetensorsWriter &writer) {
  const std::vector<int64_t> shape = stack.shape();
  const int64_t stride = stack.isInterleaved ? stack.experts() : 1;
  std::vector<float> all(shape[0] * shape[1]);
  for (const auto &[place, tensor] : stack.parts) {
    LLMC_ASSIGN(const std::vector<float> values, tensor->readFloats());
    const auto [expert, part] = place;
    const int64_t count = std::ssize(values);
    const int64_t first = stack.isInterleaved ? part * count * stride + expert : expert * count;
    for (int64_t index = 0; index < count; ++index)
      all[first + index * stride] = values[index];
  }
  return writer.append(all.data(), std::ssize(all));
}

} // namespace

StoredTensor ExpertFactors::a(int64_t expert) const {
  StoredTensor rows = a_;
  rows.shape[0] = rank_;
  rows.bytes /= experts();
  rows.offset += expert * rows.bytes;
  return rows;
}

StoredTensor ExpertFactors::b(int64_t expert, int64_t part, int64_t parts) const {
  StoredTensor rows = b_;
  rows.shape = {b_.shape[0] / parts, rank_};
  rows.type = DataType::F32;
  rows.bytes = rows.shape[0] * rank_ * kFloatBytes;
  rows.offset = part * rows.bytes;
  rows.decoder = [this, expert](int64_t offset, int64_t count, void *destination) {
    std::call_once(once_, [&] { values_ = b_.readFloats(); });
    LLMC_TRY(values_.status());
    for (int64_t at = 0; at < count; at += kFloatBytes)
      std::memcpy(static_cast<std::byte *>(destination) + at,
                  &(*values_)[(offset + at) / kFloatBytes * experts() + expert], kFloatBytes);
    return Status();
  };
  return rows;
}

Status stackExpertFactors(const std::filesystem::path &from, const std::filesystem::path &to) {
  LLMC_ASSIGN(const auto file, SafetensorsFile::open(from));
  const auto expertOf = [](std::string_view name) {
    return models::ExpertMatrix::parse(name.substr(0, name.size() - kLoraA.size()));
  };
  std::set<std::string> fused;
  for (const StoredTensor &tensor : file->tensors())
    if (const auto matrix = expertOf(tensor.name))
      fused.insert(matrix->fusedName());

  std::map<std::string, Stack> stacks;
  for (const StoredTensor &tensor : file->tensors()) {
    const auto matrix = expertOf(tensor.name);
    if (!matrix) {
      stacks[tensor.name].parts[{0, 0}] = &tensor;
      continue;
    }
    // PEFT wraps the module once for each of its tensors, so the first lies a level down.
    const bool isInner =
        matrix->projection != "down_proj" && fused.contains(matrix->list + ".down_proj");
    const bool isB = tensor.name.ends_with(kLoraB);
    Stack &stack =
        stacks[fmt::format("{}{}{}", matrix->list, isInner ? kWrapped : "", isB ? kLoraB : kLoraA)];
    stack.parts[{matrix->number(), matrix->part()}] = &tensor;
    stack.isInterleaved = isB;
  }

  std::vector<TensorDeclaration> declarations;
  declarations.reserve(stacks.size());
  for (const auto &[name, stack] : stacks)
    declarations.push_back({name, stack.shape()});
  LLMC_ASSIGN(const auto writer, SafetensorsWriter::create(to, std::move(declarations)));
  for (const auto &entry : stacks)
    LLMC_TRY(append(entry.second, *writer));
  return writer->finish();
}

} // namespace llmc
