// Sorts the slots by expert, then runs an ordinary product for each expert that has any.
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/Multiplication.h"
#include "kernels/cpu/SlotOrder.h"

#include <algorithm>

namespace llmc::cpu {

void runGroupedProduct(const uint64_t *words, Workers &workers) {
  const auto product = readWords<GroupedProductWords>(words);
  const int64_t columnBlocks = ceilDiv(product.columns, kBlockColumns);
  const SlotOrder order =
      sortSlots(product.slotExperts, product.rows * product.chosen, product.experts, product.order);

  workers.share(std::ssize(order.busyExperts) * columnBlocks, [&](Tasks &tasks) {
    int32_t arrangedExpert = -1;
    while (const auto task = tasks.next()) {
      const int32_t expert = order.busyExperts[*task / columnBlocks];
      const int64_t first = *task % columnBlocks * kBlockColumns;
      const int64_t columns = std::min(kBlockColumns, product.columns - first);
      const Multiplication work = multiplicationForExpert(product, words, order, expert);
      if (suitsStreaming(work)) {
        if (expert != arrangedExpert)
          arrangeRows(work, {NormWords::kNone}, tasks.workspace());
        arrangedExpert = expert;
        multiplyStreamed(work, first, columns, tasks.workspace());
        continue;
      }
      arrangedExpert = -1;
      const PanelShape shape{kBlockColumns, panelShapeOf(work, 1).depth};
      const int64_t blockRows = ceilDiv(work.rows, ceilDiv(work.rows, kMaxPackedRows));
      for (int64_t row = 0; row < work.rows; row += blockRows)
        multiplyPacked(work, shape, {row, std::min(blockRows, work.rows - row), first, columns},
                       row > 0, tasks.workspace());
    }
  });
}

} // namespace llmc::cpu
