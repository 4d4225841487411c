// The collectives of a step: their bytes, their causes and their predicted time.
#pragma once

#include "compiler/Cost/Report/Report.h"
#include "dialects/Exec/Exec.h"

namespace llmc::cost {

/// Adds the dispatch to the report's list, if it is a collective. Over the batch it runs `calls`
/// times, on `rows` rows in all.
void countExchange(exec::DispatchOp dispatch, mlir::func::FuncOp routine, Count calls, Count rows,
                   Report &report);

/// The same for what one stage hands to another.
void countSend(exec::SendOp send, Count calls, Count rows, Report &report);

/// The rate of each rank in an exchange among those on `axes`.
double rateAmong(AxisSet axes, const Mesh &mesh, const Interconnect &links);

} // namespace llmc::cost
