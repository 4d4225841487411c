#include "runtime/checkpoint/schemes/PackedModules.h"

#include "models/Config.h"
#include "runtime/base/Json.h"
#include "runtime/checkpoint/CompanionFiles.h"
#include "runtime/checkpoint/schemes/ModulePatterns.h"
#include "runtime/checkpoint/schemes/PackedMatrix.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace llmc {
namespace {

using Layout = PackedTensors::Layout;
using Method = models::Quantization::Method;
using Shape = std::vector<int64_t>;

constexpr std::string_view kActivationEndings[] = {
    ".input_scale",     ".input_zero_point", ".output_scale", ".output_zero_point",
    "activation_scale", ".q_scale",          ".k_scale",      ".v_scale",
    ".kv_scale",        ".q_zero_point",     ".k_zero_point", ".v_zero_point"};

bool isOfActivations(const StoredTensor &tensor) {
  return std::ranges::any_of(kActivationEndings,
                             [&](std::string_view end) { return tensor.name.ends_with(end); });
}

/// The parser has checked that this does not overflow.
int64_t elementsOf(const StoredTensor &tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
}

Status expect(const StoredTensor &tensor, std::string_view typeName, int64_t elementBytes,
              const Shape &shape) {
  if (tensor.typeName != typeName || tensor.shape != shape)
    return fail("{} is {} {}, but by config.json's scheme it would be {} {}", tensor.name,
                tensor.typeName, describeShape(tensor.shape), typeName, describeShape(shape));
  if (tensor.bytes % elementBytes != 0 || tensor.bytes / elementBytes != elementsOf(tensor))
    return fail("{} has {} bytes, which do not suit {} {}", tensor.name, tensor.bytes, typeName,
                describeShape(shape));
  return {};
}

/// Also bounds its sizes by those of the file, so that no product of them overflows.
Status expectRank(const StoredTensor &tensor, size_t least, size_t most) {
  if (tensor.shape.size() < least || tensor.shape.size() > most || elementsOf(tensor) == 0 ||
      elementsOf(tensor) > tensor.bytes)
    return fail("{} is {} in {} bytes, which is no packed matrix", tensor.name,
                describeShape(tensor.shape), tensor.bytes);
  return {};
}

Status setSize(PackedTensors &packed, int64_t rows, int64_t columns) {
  if (rows < 1 || rows > models::kMaxVocabulary || columns < 1 || columns > models::kMaxMlpWidth ||
      (packed.isTransposed && columns % kBlockCodes != 0))
    return fail("{} cannot be read as {} outputs of {} inputs", packed.codes.name, rows, columns);
  packed.rows = rows;
  packed.columns = columns;
  if (packed.packing.blockRows == 0)
    packed.packing.blockRows = rows;
  if (packed.packing.groupColumns == 0)
    packed.packing.groupColumns = roundUp(columns, kBlockCodes);
  return {};
}

Status expectScales(const PackedTensors &packed, const Shape &shape) {
  const StoredTensor &scales = packed.scales;
  if (scales.type)
    return expect(scales, scales.typeName, byteSize(*scales.type), shape);
  const bool areExponents = (scales.typeName == "U8" || scales.typeName == "F8_E8M0") &&
                            !Encoding{packed.packing.element}.isInteger();
  return expect(scales, areExponents ? scales.typeName : "F32", 1, shape);
}

/// `indices` has the group of each input.
Status readOrder(const StoredTensor &indices, PackedTensors &packed) {
  LLMC_TRY(expect(indices, "I32", 4, {packed.columns}));
  std::vector<int32_t> groups(packed.columns);
  LLMC_TRY(indices.read(0, indices.bytes, groups.data()));
  // compressed-tensors leaves these where it has not reordered.
  if (std::ranges::count(groups, -1) == packed.columns)
    return {};
  const int64_t size = packed.packing.groupColumns, count = packed.groups();
  std::vector<int32_t> order(packed.columns), taken(count);
  for (int32_t column = 0; column < packed.columns; ++column) {
    const int64_t group = groups[column];
    if (group < 0 || group >= count ||
        taken[group] == std::min(size, packed.columns - group * size))
      return fail("{} does not divide the inputs into groups of {}", indices.name, size);
    order[group * size + taken[group]++] = column;
  }
  if (!std::ranges::is_sorted(order))
    packed.order = std::move(order);
  return {};
}

class Joiner {
public:
  Joiner(const models::Quantization &scheme, const std::vector<StoredTensor> &tensors)
      : scheme_(scheme), targets_(scheme.targets), tensors_(tensors) {}

  /// Does nothing unless `codes` holds a module's codes.
  Status join(const StoredTensor &codes) {
    const std::string &name = codes.name;
    const auto stem = [&](std::string_view end) {
      return name.substr(0, name.size() - end.size());
    };
    const Method method = scheme_.method;
    const bool isCompressed = method == Method::CompressedTensors;
    Status (Joiner::*describe)(const std::string &, PackedTensors &) = nullptr;
    std::string joined = name;
    if ((method == Method::Awq || method == Method::Gptq || method == Method::GptqV2) &&
        name.ends_with(".qweight")) {
      describe = &Joiner::describeInputMajor;
      joined = stem("qweight") + "weight";
    } else if (method == Method::Mxfp4 && name.ends_with("_proj_blocks")) {
      describe = &Joiner::describeMxfp4;
      joined = stem("_blocks");
    } else if (isCompressed && name.ends_with(".weight_packed")) {
      describe = &Joiner::describeWords;
      joined = stem("_packed");
    } else if ((isCompressed || method == Method::Fp8) && findScales(name)) {
      describe = &Joiner::describeBytes;
    } else {
      return {};
    }
    if (joined != name && find(joined))
      return fail("it has one weight twice, as {} and as {}", joined, name);
    const std::optional<size_t> target = targets_.find(moduleOf(joined));
    if (!target && !scheme_.linear && scheme_.packings.empty())
      return fail("{} is quantised, but config.json has no scheme for weights", name);
    // A target may be spelled otherwise than the tensor. The shapes will show a wrong guess.
    PackedTensors packed{.packing = target           ? scheme_.packings[*target]
                                    : scheme_.linear ? *scheme_.linear
                                                     : scheme_.packings.front(),
                         .codes = codes};
    LLMC_TRY((this->*describe)(joined, packed));
    taken_.insert(&codes);
    joined_.push_back(tensorOf(std::move(joined), std::move(packed)));
    return {};
  }

  std::vector<StoredTensor> finish() {
    for (const StoredTensor &tensor : tensors_)
      if (!taken_.contains(&tensor) && !isOfActivations(tensor))
        joined_.push_back(tensor);
    std::ranges::sort(joined_, {}, &StoredTensor::name);
    return std::move(joined_);
  }

private:
  const StoredTensor *find(const std::string &name) const {
    const auto found = std::ranges::lower_bound(tensors_, name, {}, &StoredTensor::name);
    return found != tensors_.end() && found->name == name ? &*found : nullptr;
  }
  const StoredTensor *findScales(const std::string &name) const {
    if (const StoredTensor *inverse = find(name + "_scale_inv")) // It multiplies all the same.
      return inverse;
    return find(name + "_scale");
  }
  const StoredTensor *take(const std::string &name) { return *taken_.insert(find(name)).first; }
  Result<StoredTensor> require(const std::string &name) {
    if (const StoredTensor *tensor = take(name))
      return *tensor;
    return fail("{} is missing, though config.json's scheme needs it", name);
  }

  Status describeInputMajor(const std::string &name, PackedTensors &packed) {
    const std::string module(moduleOf(name));
    const bool isAwq = scheme_.method == Method::Awq;
    packed.layout = isAwq ? Layout::Awq : Layout::Gptq;
    packed.zerosAreLessOne = scheme_.method == Method::Gptq;
    packed.isTransposed = scheme_.hasInputMajorLayers && module != "lm_head";
    LLMC_TRY(expectRank(packed.codes, 2, 2));
    const Shape &shape = packed.codes.shape;
    LLMC_TRY(expect(packed.codes, "I32", 4, shape));
    const int64_t perWord = 32 / packed.bits();
    LLMC_TRY(setSize(packed, shape[1] * (isAwq ? perWord : 1), shape[0] * (isAwq ? 1 : perWord)));
    LLMC_ASSIGN(packed.scales, require(module + ".scales"));
    LLMC_ASSIGN(packed.zeros, require(module + ".qzeros"));
    LLMC_TRY(expectScales(packed, {packed.groups(), packed.rows}));
    LLMC_TRY(expect(*packed.zeros, "I32", 4, {packed.groups(), ceilDiv(packed.rows, perWord)}));
    const StoredTensor *indices = take(module + ".g_idx");
    return indices ? readOrder(*indices, packed) : Status();
  }

  Status describeMxfp4(const std::string &name, PackedTensors &packed) {
    packed.isTransposed = true;
    LLMC_TRY(expectRank(packed.codes, 4, 4));
    const Shape &shape = packed.codes.shape;
    LLMC_TRY(expect(packed.codes, "U8", 1, {shape[0], shape[1], shape[2], kBlockCodes / 2}));
    packed.matrices = shape[0];
    LLMC_TRY(setSize(packed, shape[1], shape[2] * kBlockCodes));
    LLMC_ASSIGN(packed.scales, require(name + "_scales"));
    return expect(packed.scales, "U8", 1, {shape[0], shape[1], shape[2]});
  }

  Status describeWords(const std::string &name, PackedTensors &packed) {
    if (packed.packing.element == DataType::F8)
      return fail("{} is packed, but config.json's scheme is of floats", packed.codes.name);
    LLMC_ASSIGN(const StoredTensor stated, require(name + "_shape"));
    const bool isNarrow = stated.typeName == "I32";
    LLMC_TRY(expect(stated, isNarrow ? "I32" : "I64", isNarrow ? 4 : 8, {2}));
    int64_t sizes[2] = {};
    for (int64_t axis = 0; axis < 2; ++axis)
      LLMC_TRY(stated.read(axis * stated.bytes / 2, stated.bytes / 2, &sizes[axis]));
    LLMC_TRY(setSize(packed, sizes[0], sizes[1]));
    LLMC_TRY(expect(packed.codes, "I32", 4, {sizes[0], ceilDiv(sizes[1] * packed.bits(), 32)}));
    LLMC_ASSIGN(packed.scales, require(name + "_scale"));
    return describeBlocks(name, packed);
  }

  Status describeBytes(const std::string &name, PackedTensors &packed) {
    packed.layout = Layout::Bytes;
    const bool isFloat = packed.packing.element == DataType::F8;
    LLMC_TRY(expectRank(packed.codes, 2, isFloat ? 3 : 2));
    const Shape &shape = packed.codes.shape;
    LLMC_TRY(expect(packed.codes, isFloat ? "F8_E4M3" : "I8", 1, shape));
    packed.matrices = shape.size() == 3 ? shape[0] : 1;
    LLMC_ASSIGN(packed.scales, require(findScales(name)->name));
    if (elementsOf(packed.scales) == packed.matrices)
      packed.packing.blockRows = packed.packing.groupColumns = 0;
    LLMC_TRY(setSize(packed, shape[shape.size() - 2], shape.back()));
    // Fused experts have a scale each for their gate and their up, even if one block has both.
    if (name.ends_with(".gate_up_proj") && packed.blocks() == 1 && packed.rows % 2 == 0 &&
        packed.scales.shape.size() == 3 && packed.scales.shape[1] == 2)
      packed.packing.blockRows = packed.rows / 2;
    return describeBlocks(name, packed);
  }

  Status describeBlocks(const std::string &name, PackedTensors &packed) {
    Shape grid = {packed.blocks(), packed.groups()};
    if (packed.codes.shape.size() == 3)
      grid.insert(grid.begin(), packed.matrices);
    // One for a whole matrix comes in any rank.
    const auto shapeFor = [&](const StoredTensor &tensor) -> const Shape & {
      return packed.blocks() * packed.groups() == 1 && elementsOf(tensor) == packed.matrices
                 ? tensor.shape
                 : grid;
    };
    LLMC_TRY(expectScales(packed, shapeFor(packed.scales)));
    const StoredTensor *zeros = take(name + "_zero_point");
    if (!packed.packing.isSymmetric || (zeros && packed.packing.element != DataType::F8)) {
      LLMC_ASSIGN(packed.zeros, require(name + "_zero_point"));
      const bool areWords = packed.zeros->typeName == "I32" && packed.layout == Layout::Words &&
                            packed.packing.blockRows == 1;
      LLMC_TRY(areWords ? expect(*packed.zeros, "I32", 4,
                                 {ceilDiv(packed.rows * packed.bits(), 32), packed.groups()})
                        : expect(*packed.zeros, "I8", 1, shapeFor(*packed.zeros)));
    }
    const StoredTensor *indices = take(name + "_g_idx");
    return indices ? readOrder(*indices, packed) : Status();
  }

  const models::Quantization &scheme_;
  ModulePatterns targets_;
  const std::vector<StoredTensor> &tensors_;
  std::set<const StoredTensor *> taken_;
  std::vector<StoredTensor> joined_;
};

} // namespace

Status joinPackedModules(const std::filesystem::path &folder, std::vector<StoredTensor> &tensors) {
  // Every scheme has scales, and a checkpoint without any needs no config.
  if (std::ranges::none_of(tensors, [](const StoredTensor &tensor) {
        return tensor.name.ends_with("scales") || tensor.name.ends_with("_scale") ||
               tensor.name.ends_with("_scale_inv");
      }))
    return {};
  const std::filesystem::path path = folder / kConfigFile;
  LLMC_ASSIGN(const Json config, readOptionalJsonObject(path));
  LLMC_ASSIGN(const models::Quantization scheme,
              models::readQuantization(config).within(path.string()));
  if (scheme.method == Method::None)
    return {};
  Joiner joiner(scheme, tensors);
  for (const StoredTensor &tensor : tensors)
    LLMC_TRY(joiner.join(tensor).within(tensor.file->path().string()));
  tensors = joiner.finish();
  return {};
}

} // namespace llmc
