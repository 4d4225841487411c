// A router for a few tokens in one kernel: its norm, its matmul, and the choice of experts.
#pragma once

#include "kernels/cuda/Routing.cuh"
#include "kernels/cuda/RowMatmul.cuh"

namespace llmc {

template <typename T, typename Weight, typename Epilogue>
struct RouterArguments {
  NormArguments<T> norm; ///< Its result is for the experts: the matmul applies the norm itself.
  const Weight *weight;
  RoutingArguments routing;
  unsigned *arrivals; ///< [rows], zero before and after.
  Epilogue epilogue;  ///< Writes the logits.
};

/// Grid: the matmul's blocks and one for the norm, rows. The matmul's last block to finish routes.
template <RowMatmulShape kMatmul, RoutingShape kRouting, typename T, typename Weight,
          typename Epilogue>
LLMC_DEVICE void normAndRoute(const RouterArguments<T, Weight, Epilogue> &arguments) {
  const int row = blockIdx.y, blocks = gridDim.x - 1;
  if (blockIdx.x == blocks)
    return normRow<NormShape{kMatmul.sizeK, kMatmul.threads, kMatmul.norm}>(arguments.norm, row);
  const auto inRow = [&](int, int pair, float first, float second) {
    arguments.epilogue(row, pair, first, second);
  };
  rowMatmul<kMatmul>(RowMatmulArguments<float, Weight, decltype(inRow)>{
      arguments.norm.input + row * kMatmul.sizeK, arguments.weight, arguments.norm.gain, nullptr,
      nullptr, inRow});
  if (arrivesLast(arguments.arrivals + row, blocks))
    routeToken<kRouting>(arguments.routing, row);
}

} // namespace llmc
