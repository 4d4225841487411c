// Bytes to Artifact.
#include "runtime/artifact/Envelope.h"
#include "runtime/artifact/Limits.h"
#include "runtime/artifact/MigrateFormat1.h"
#include "runtime/base/Files.h"

#include <cstring>
#include <span>

namespace llmc {
namespace {

/// Copies a verified FlatBuffer's contents, whatever their values.
///
/// Many offsets may point at one string or list, so a small file can describe a vast artifact.
/// Every copy is therefore paid for from a budget, and nothing more is copied once that is spent.
class Reader {
public:
  explicit Reader(size_t payloadBytes) : budget_(kExpansion * static_cast<int64_t>(payloadBytes)) {}

  const Status &failure() const { return failure_; }

  /// A table that is absent leaves `item` as it is.
  template <typename Table>
    requires requires { typename Table::Builder; }
  void read(const Table *stored, auto &item) {
    if (stored)
      schema::visitFields<Table>(item, [&](auto getter, auto /*adder*/, auto &member) {
        read((stored->*getter)(), member);
      });
  }

private:
  static constexpr int64_t kExpansion = 64;

  bool afford(size_t bytes) {
    budget_ -= static_cast<int64_t>(bytes);
    if (budget_ < 0)
      failure_ = fail("it describes far more than a file of its size can hold");
    return budget_ >= 0;
  }

  template <typename Stored, typename Member>
    requires(!std::is_pointer_v<Stored>)
  static void read(Stored stored, Member &member) {
    if constexpr (std::is_same_v<Member, BufferRef>)
      member = schema::unpackOperand(stored);
    else
      member = static_cast<Member>(stored);
  }

  void read(const flatbuffers::String *stored, std::string &text) {
    if (stored && afford(stored->size()))
      text = stored->str();
  }

  void read(const flatbuffers::Vector<uint8_t> *stored, std::string &bytes) {
    if (stored && afford(stored->size()))
      bytes.assign(reinterpret_cast<const char *>(stored->data()), stored->size());
  }

  void read(const flatbuffers::String *stored, Mesh &mesh) {
    Result<Mesh> parsed = Mesh::parse(flatbuffers::GetStringView(stored));
    if (parsed.ok())
      mesh = *std::move(parsed);
    else
      failure_ = parsed.status();
  }

  void read(const flatbuffers::String *name, Phase &phase) {
    readName(name, "program", kProgramNames, phase);
  }

  void read(const flatbuffers::String *name, StepRole &role) {
    readName(name, "step array", kStepRoleNames, role);
  }

  template <typename Enum>
  void readName(const flatbuffers::String *name, std::string_view what,
                std::span<const std::string_view> names, Enum &value) {
    if (!name || !failure_.ok())
      return;
    const auto found = std::ranges::find(names, flatbuffers::GetStringView(name));
    if (found == names.end())
      failure_ = fail("llmc {} knows no {} '{:.40}'; upgrade llmc or compile the model again",
                      LLMC_VERSION, what, std::string_view(flatbuffers::GetStringView(name)));
    else
      value = static_cast<Enum>(found - names.begin());
  }

  template <typename Stored, typename Item>
  void read(const flatbuffers::Vector<Stored> *stored, std::vector<Item> &items) {
    items.clear(); // An empty list is not written.
    if (!stored || !afford(stored->size() * sizeof(Item)))
      return;
    items.resize(stored->size());
    for (flatbuffers::uoffset_t index = 0; index < stored->size(); ++index)
      if constexpr (std::is_arithmetic_v<Stored>)
        read(schema::numberAt(*stored, index), items[index]);
      else
        read(stored->Get(index), items[index]);
  }

  int64_t budget_;
  Status failure_;
};

Result<Artifact> decode(const Payload &contents) {
  const std::string_view payload = contents.bytes;
  // FlatBuffers reads numbers in place, so it needs them aligned.
  std::vector<uint64_t> aligned(payload.size() / sizeof(uint64_t) + 1);
  std::memcpy(aligned.data(), payload.data(), payload.size());

  constexpr int kMaxDepth = 16;
  const auto maxTables = static_cast<flatbuffers::uoffset_t>(payload.size() / sizeof(uint32_t));
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t *>(aligned.data()), payload.size(),
                                 kMaxDepth, maxTables);
  if (!schema::VerifyArtifactBuffer(verifier))
    return fail("its tables are malformed");

  const schema::Artifact *stored = schema::GetArtifact(aligned.data());
  Artifact artifact;
  Reader reader(payload.size());
  reader.read(stored, artifact);
  LLMC_TRY(reader.failure());
  if (contents.version == 1)
    migrateFormat1(*stored, artifact);
  LLMC_TRY(planRoutines(artifact));
  return artifact;
}

} // namespace

Result<Artifact> parseArtifact(std::string_view bytes) {
  if (std::ssize(bytes) > limits::kArtifactBytes)
    return fail("the artifact has {} bytes; the limit is {}", bytes.size(), limits::kArtifactBytes);
  LLMC_ASSIGN(const Payload payload, openEnvelope(bytes));
  return decode(payload).within("the artifact is invalid");
}

Result<Artifact> readArtifact(const std::filesystem::path &path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error))
    return fail("{} is a folder, not an llmc artifact; `llmc compile` makes one from a model",
                path.string());
  if (const uintmax_t size = std::filesystem::file_size(path, error);
      !error && size > limits::kArtifactBytes)
    return fail("{} is not an llmc artifact: it has {} bytes, and their limit is {}", path.string(),
                size, limits::kArtifactBytes);
  LLMC_ASSIGN(const std::string bytes, readFile(path, limits::kArtifactBytes));
  return parseArtifact(bytes).within(path.string());
}

} // namespace llmc
