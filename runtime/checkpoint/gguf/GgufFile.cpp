#include "runtime/checkpoint/gguf/GgufFile.h"

namespace llmc {

Result<std::unique_ptr<GgufFile>> GgufFile::open(const std::filesystem::path &path,
                                                 GgufHeader *header) {
  std::unique_ptr<GgufFile> file(new GgufFile);
  LLMC_ASSIGN(const int64_t fileBytes, file->attach(path));
  const auto read = [&](int64_t offset, int64_t count, void *destination) {
    return file->read(offset, count, destination);
  };
  LLMC_ASSIGN(GgufHeader found, readGgufHeader(fileBytes, read).within(path.string()));
  for (const auto &[name, shape, type, offset, bytes] : found.tensors) {
    StoredTensor tensor{.name = name,
                        .shape = shape,
                        .typeName = std::string(type->name),
                        .type = type->encoding.element,
                        .offset = offset,
                        .bytes = bytes};
    if (type->unpack) {
      const int64_t values = bytes / type->blockBytes * type->blockValues();
      tensor = withCodes(std::move(tensor), makeBlockMatrix(*type, *file, offset,
                                                            values / shape.back(), shape.back()));
    }
    file->add(std::move(tensor));
  }
  file->sortTensors();
  if (header)
    *header = std::move(found);
  return file;
}

} // namespace llmc
