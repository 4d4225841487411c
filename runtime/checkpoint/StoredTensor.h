// A tensor of a checkpoint, and the file that it lies in.
#pragma once

#include "kernels/abi/DataType.h"
#include "runtime/base/Status.h"

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

namespace llmc {

inline constexpr size_t kMaxTensorRank = 8;

class CodedMatrix;
class TensorFile;
struct Rectangle;

struct StoredTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::string typeName;         ///< As the file spells it, such as "BF16".
  std::optional<DataType> type; ///< That in which read() gives floats, if it does.
  const TensorFile *file = nullptr;
  int64_t offset = 0; ///< From the start of the file, with no alignment promised.
  int64_t bytes = 0;
  /// Set if the file does not hold the floats as they are read. It takes the place of the file's
  /// read(), as if they lay at `offset`.
  std::function<Status(int64_t offset, int64_t count, void *destination)> decoder;
  /// Set if it is quantized. The tensor's last axis is the columns, or the rows if `isTransposed`.
  std::shared_ptr<const CodedMatrix> codes;
  bool isTransposed = false;
  /// Set if the file holds a matrix of floats transposed, in which form it is quicker to read.
  std::shared_ptr<const StoredTensor> transposedFloats;

  /// Reads `count` bytes from `first` bytes into the tensor. Thread-safe.
  Status read(int64_t first, int64_t count, void *destination) const;
  /// Reads densely, in `type`. The last axis is the columns.
  Status readBlock(const Rectangle &block, void *destination) const;
  /// The whole of a small float tensor.
  Result<std::vector<float>> readFloats() const;
};

/// Such as "[256, 1024]".
std::string describeShape(const std::vector<int64_t> &shape);

class TensorFile {
public:
  TensorFile(const TensorFile &) = delete;
  TensorFile &operator=(const TensorFile &) = delete;
  virtual ~TensorFile();

  const std::filesystem::path &path() const { return path_; }
  /// Sorted by name.
  const std::vector<StoredTensor> &tensors() const { return tensors_; }
  Status read(int64_t offset, int64_t count, void *destination) const;

protected:
  TensorFile() = default;
  /// Returns the size of the file, which must be a regular one.
  Result<int64_t> attach(const std::filesystem::path &path);
  void add(StoredTensor tensor);
  void sortTensors();

private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::vector<StoredTensor> tensors_;
};

} // namespace llmc
