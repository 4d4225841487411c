// Turns a family's graph into functions of the transformer dialect.
#pragma once

#include "models/graph/Graph.h"

#include "mlir/IR/Builders.h"

namespace llmc {

void emitGraph(mlir::OpBuilder &builder, const models::Graph &graph);

} // namespace llmc
