// Sorts the assignments by expert, then runs an ordinary matmul for each expert that has any.
#include "kernels/cpu/AssignmentOrder.h"
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/Multiplication.h"

#include <algorithm>

namespace llmc::cpu {

void runGroupedMatmul(const uint64_t *arguments, Workers &workers) {
  const auto matmul = readArguments<GroupedMatmulArguments>(arguments);
  const int64_t columnBlocks = ceilDiv(matmul.columns, kBlockColumns);
  const AssignmentOrder order = sortAssignments(
      matmul.assignmentExperts, matmul.rows * matmul.chosen, matmul.experts, matmul.order);

  workers.share(std::ssize(order.busyExperts) * columnBlocks, [&](Tasks &tasks) {
    int32_t arrangedExpert = -1;
    while (const auto task = tasks.next()) {
      const int32_t expert = order.busyExperts[*task / columnBlocks];
      const int64_t first = *task % columnBlocks * kBlockColumns;
      const int64_t columns = std::min(kBlockColumns, matmul.columns - first);
      const Multiplication work = multiplicationForExpert(matmul, arguments, order, expert);
      if (work.isInStrips()) {
        const int64_t most = mostEncodedRows(work);
        for (int64_t row = 0; row < work.rows; row += most) {
          const int64_t rows = std::min(most, work.rows - row);
          if (expert != arrangedExpert || work.rows > most)
            prepareEncodedRows(work, {NormArguments::kNone}, row, rows, tasks.workspace());
          multiplyEncoded(work, {row, rows, first, columns}, tasks.workspace());
        }
        arrangedExpert = expert;
        continue;
      }
      if (suitsStreaming(work)) {
        if (expert != arrangedExpert)
          arrangeRows(work, {NormArguments::kNone}, tasks.workspace());
        arrangedExpert = expert;
        multiplyStreamed(work, first, columns, tasks.workspace());
        continue;
      }
      arrangedExpert = -1;
      const PanelShape shape{kBlockColumns, panelShapeOf(work, 1).sizeK};
      const int64_t blockRows = ceilDiv(work.rows, ceilDiv(work.rows, kMaxPackedRows));
      for (int64_t row = 0; row < work.rows; row += blockRows)
        multiplyPacked(work, shape, {row, std::min(blockRows, work.rows - row), first, columns},
                       row > 0, tasks.workspace());
    }
  });
}

} // namespace llmc::cpu
