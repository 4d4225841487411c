#include "runtime/train/DataOrder.h"

#include "kernels/abi/Random.h"

#include <cmath>
#include <numeric>

namespace llmc {

Result<DataOrder> DataOrder::create(const Dataset &dataset, const TrainingSettings &settings) {
  const int64_t groups = dataset.groups();
  int64_t held = std::llround(settings.evalFraction * static_cast<double>(groups));
  if (settings.evalFraction > 0)
    held = std::max<int64_t>(held, 1);
  if (held >= groups)
    return fail("--eval-fraction {} holds out {} of {} rows, and leaves none to train on",
                settings.evalFraction, held, groups);

  DataOrder result(settings.shuffle ? std::optional(settings.seed) : std::nullopt);
  const std::vector<int64_t> ranks = result.order(groups, 0);
  for (int64_t index = 0; index < dataset.size(); ++index)
    (ranks[dataset.groupOf(index)] < groups - held ? result.training_ : result.heldOut_)
        .push_back(dataset[index]);
  return result;
}

void DataOrder::holdOut(const Dataset &dataset) {
  for (int64_t index = 0; index < dataset.size(); ++index)
    heldOut_.push_back(dataset[index]);
}

std::vector<Example> DataOrder::batch(int64_t step, int64_t size) {
  const int64_t count = trainingExamples();
  std::vector<Example> examples;
  for (int64_t place = (step - 1) * size; place < step * size; ++place) {
    if (place / count != epoch_) {
      epoch_ = place / count;
      epochOrder_ = order(count, epoch_ + 1);
    }
    examples.push_back(training_[epochOrder_[place % count]]);
  }
  return examples;
}

// std::shuffle would not do: its result differs between standard libraries.
std::vector<int64_t> DataOrder::order(int64_t count, uint64_t round) const {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (!seed_)
    return numbers;
  const uint64_t key = scramble64(noiseKey(*seed_, 0) + round);
  for (int64_t last = count - 1; last > 0; --last)
    std::swap(numbers[last], numbers[scramble64(key + last) % (last + 1)]);
  return numbers;
}

} // namespace llmc
