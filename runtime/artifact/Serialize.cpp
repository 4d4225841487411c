// Artifact to bytes. Equal artifacts give equal bytes.
#include "runtime/artifact/Envelope.h"
#include "runtime/artifact/Schema.h"

#include <map>

namespace llmc {
namespace {

using flatbuffers::Offset;

using Numbers = flatbuffers::Vector<int64_t>;

/// For `decltype` alone.
template <typename Builder, typename Value>
Value parameterOf(void (Builder::*)(Value)) {
  return {};
}

/// Leaves out what is empty and stores equal strings and lists of numbers once. Each `write` takes
/// an empty offset, whose type says what to make of the value.
class Writer {
public:
  std::string_view finish(const Artifact &artifact) {
    builder_.Finish(writeTable<schema::Artifact>(artifact));
    return {reinterpret_cast<const char *>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

private:
  /// FlatBuffers needs all that a table points to before the table starts.
  template <typename Table>
  Offset<Table> writeTable(const auto &item) {
    std::vector<flatbuffers::uoffset_t> children;
    schema::visitFields<Table>(item, [&](auto /*getter*/, auto adder, const auto &member) {
      using Stored = decltype(parameterOf(adder));
      if constexpr (std::is_class_v<Stored>)
        children.push_back(write(Stored(), member).o);
    });
    typename Table::Builder table(builder_);
    auto child = children.begin();
    schema::visitFields<Table>(item, [&](auto /*getter*/, auto adder, const auto &member) {
      using Stored = decltype(parameterOf(adder));
      if constexpr (std::is_class_v<Stored>)
        (table.*adder)(Stored(*child++));
      else if constexpr (std::is_same_v<decltype(member), const BufferRef &>)
        (table.*adder)(schema::packOperand(member));
      else
        (table.*adder)(static_cast<Stored>(member));
    });
    return table.Finish();
  }

  template <typename Table, typename Item>
    requires requires { typename Table::Builder; }
  Offset<Table> write(Offset<Table>, const Item &item) {
    const bool isRequired = std::is_same_v<Item, CheckpointReference>;
    return item == Item() && !isRequired ? Offset<Table>() : writeTable<Table>(item);
  }

  template <typename Value>
  Offset<flatbuffers::String> write(Offset<flatbuffers::String> none, const Value &value) {
    std::string text;
    if constexpr (std::is_enum_v<Value>)
      text = nameOf(value);
    else if constexpr (std::is_same_v<Value, Mesh>)
      text = value.text();
    else
      text = value;
    return text.empty() ? none : builder_.CreateSharedString(text);
  }

  Offset<flatbuffers::Vector<uint8_t>> write(Offset<flatbuffers::Vector<uint8_t>>,
                                             const std::string &bytes) {
    return builder_.CreateVector(reinterpret_cast<const uint8_t *>(bytes.data()), bytes.size());
  }

  Offset<Numbers> write(Offset<Numbers>, const std::vector<int64_t> &numbers) {
    auto &offset = numberLists_[numbers];
    if (offset.IsNull() && !numbers.empty())
      offset = builder_.CreateVector(numbers);
    return offset;
  }

  Offset<Numbers> write(Offset<Numbers> none, const std::vector<BufferRef> &buffers) {
    std::vector<int64_t> packed(buffers.size());
    std::ranges::transform(buffers, packed.begin(), schema::packOperand);
    return write(none, packed);
  }

  template <typename Element, typename Item>
  auto write(Offset<flatbuffers::Vector<Offset<Element>>> none, const std::vector<Item> &items) {
    std::vector<Offset<Element>> elements;
    elements.reserve(items.size());
    for (const Item &item : items)
      if constexpr (std::is_same_v<Item, std::string>)
        elements.push_back(builder_.CreateSharedString(item));
      else
        elements.push_back(writeTable<Element>(item));
    return elements.empty() ? none : builder_.CreateVector(elements);
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::map<std::vector<int64_t>, Offset<Numbers>> numberLists_;
};

} // namespace

std::string serializeArtifact(const Artifact &artifact) {
  return sealEnvelope({.bytes = Writer().finish(artifact)});
}

} // namespace llmc
