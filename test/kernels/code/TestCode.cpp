// Stands in for an artifact's CPU code. An epilogue's last operand holds the matmul's columns.
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>

namespace {

template <typename Stored, typename Narrow>
void storeRow(void *const *operands, int64_t row, int64_t firstPair, int64_t pairs,
              const float *sums, Narrow narrow) {
  const int64_t columns = *static_cast<const int32_t *>(operands[1]);
  Stored *output = static_cast<Stored *>(operands[0]) + row * columns + 2 * firstPair;
  for (int64_t at = 0; at < 2 * pairs && 2 * firstPair + at < columns; ++at)
    output[at] = narrow(sums[at]);
}

} // namespace

extern "C" {

void store_bf16(void *const *operands, int64_t row, int64_t firstPair, int64_t pairs,
                const float *sums) {
  storeRow<uint16_t>(operands, row, firstPair, pairs, sums, [](float sum) {
    const auto bits = std::bit_cast<uint32_t>(sum);
    return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  });
}

void store_f16(void *const *operands, int64_t row, int64_t firstPair, int64_t pairs,
               const float *sums) {
  storeRow<_Float16>(operands, row, firstPair, pairs, sums,
                     [](float sum) { return static_cast<_Float16>(sum); });
}

/// See Outcome in MatmulReference.h.
void mix(void *const *operands, int64_t row, int64_t firstPair, int64_t pairs, const float *sums) {
  const int64_t rowPairs = (*static_cast<const int32_t *>(operands[2]) + 1) / 2;
  float *output = static_cast<float *>(operands[0]) + 2 * (row * rowPairs + firstPair);
  const float *bias = static_cast<const float *>(operands[1]) + firstPair;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    output[2 * pair] += sums[2 * pair] - sums[2 * pair + 1];
    output[2 * pair + 1] += sums[2 * pair + 1] + bias[pair];
  }
}

/// See TestScores.h.
void test_scores(float *scores, float *slopes, int32_t keys, float query, float firstKey,
                 float head) {
  for (int32_t at = 0; at < keys; ++at) {
    const float key = firstKey + static_cast<float>(at);
    scores[at] = query - key == 2 ? -INFINITY : scores[at] * head + (2 * key - query) / 256;
    if (slopes)
      slopes[at] = query - key == 2 || key > query ? INFINITY : head;
  }
}

/// Adds the length of the range to each of its elements.
void add_range_length(const uint64_t *arguments, int64_t begin, int64_t end) {
  auto *elements = reinterpret_cast<std::atomic<int32_t> *>(arguments[0]);
  for (int64_t at = begin; at < end; ++at)
    elements[at] += static_cast<int32_t>(end - begin);
}

void exponentiate(const uint64_t *arguments, int64_t begin, int64_t end) {
  auto *elements = reinterpret_cast<float *>(arguments[0]);
  for (int64_t at = begin; at < end; ++at)
    elements[at] = std::exp(elements[at]);
}
}
