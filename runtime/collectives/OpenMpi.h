// The part of Open MPI's binary interface that llmc uses. It is the same in versions 3 to 5, which
// all ship libmpi.so.40, so building needs no MPI and running needs it only for a mesh.
#pragma once

#include "runtime/base/Status.h"

#include <cstddef>

namespace llmc::mpi {

using Comm = struct OpaqueComm *;
using RankList = struct OpaqueRankList *; ///< MPI_Group
using Datatype = struct OpaqueDatatype *;
using Op = struct OpaqueOp *;
using Request = struct OpaqueRequest *;
using Info = struct OpaqueInfo *;
using ErrorHandler = struct OpaqueErrorHandler *;

using CopyAttribute = int (*)(Comm, int key, void *state, void *value, void *copy, int *copied);
using DeleteAttribute = int (*)(Comm, int key, void *value, void *state);

/// MPI_Status
struct Envelope {
  int source = 0, tag = 0, error = 0, cancelled = 0;
  size_t bytes = 0;
};

inline constexpr int kAnySource = -1, kAnyTag = -1, kThreadMultiple = 3, kSharedMemory = 0;
inline constexpr int kMaxErrorText = 256;
inline const void *inPlace() { return reinterpret_cast<const void *>(1); }

// Each is MPI_ and its name, and returns 0 or an error code.
#define LLMC_MPI_FUNCTIONS(X)                                                                      \
  X(Initialized, int *)                                                                            \
  X(Finalized, int *)                                                                              \
  X(Init_thread, int *, char ***, int, int *)                                                      \
  X(Query_thread, int *)                                                                           \
  X(Finalize, void)                                                                                \
  X(Error_string, int, char *, int *)                                                              \
  X(Comm_rank, Comm, int *)                                                                        \
  X(Comm_size, Comm, int *)                                                                        \
  X(Comm_dup, Comm, Comm *)                                                                        \
  X(Comm_set_errhandler, Comm, ErrorHandler)                                                       \
  X(Comm_split_type, Comm, int, int, Info, Comm *)                                                 \
  X(Comm_group, Comm, RankList *)                                                                  \
  X(Comm_create_group, Comm, RankList, int, Comm *)                                                \
  X(Comm_create_keyval, CopyAttribute, DeleteAttribute, int *, void *)                             \
  X(Comm_set_attr, Comm, int, void *)                                                              \
  X(Group_incl, RankList, int, const int *, RankList *)                                            \
  X(Group_free, RankList *)                                                                        \
  X(Send, const void *, int, Datatype, int, int, Comm)                                             \
  X(Isend, const void *, int, Datatype, int, int, Comm, Request *)                                 \
  X(Issend, const void *, int, Datatype, int, int, Comm, Request *)                                \
  X(Irecv, void *, int, Datatype, int, int, Comm, Request *)                                       \
  X(Recv, void *, int, Datatype, int, int, Comm, Envelope *)                                       \
  X(Sendrecv, const void *, int, Datatype, int, int, void *, int, Datatype, int, int, Comm,        \
    Envelope *)                                                                                    \
  X(Iprobe, int, int, Comm, int *, Envelope *)                                                     \
  X(Get_count, const Envelope *, Datatype, int *)                                                  \
  X(Test, Request *, int *, Envelope *)                                                            \
  X(Request_free, Request *)                                                                       \
  X(Ibarrier, Comm, Request *)                                                                     \
  X(Bcast, void *, int, Datatype, int, Comm)                                                       \
  X(Allgather, const void *, int, Datatype, void *, int, Datatype, Comm)                           \
  X(Allreduce, const void *, void *, int, Datatype, Op, Comm)                                      \
  X(Reduce_scatter_block, const void *, void *, int, Datatype, Op, Comm)

// A predefined handle is the address of a variable of the library.
#define LLMC_MPI_HANDLES(X)                                                                        \
  X(Comm, world, "ompi_mpi_comm_world")                                                            \
  X(Comm, self, "ompi_mpi_comm_self")                                                              \
  X(Info, noInfo, "ompi_mpi_info_null")                                                            \
  X(ErrorHandler, returnErrors, "ompi_mpi_errors_return")                                          \
  X(Datatype, byte, "ompi_mpi_byte")                                                               \
  X(Datatype, f32, "ompi_mpi_float")                                                               \
  X(Datatype, f64, "ompi_mpi_double")                                                              \
  X(Datatype, i32, "ompi_mpi_int32_t")                                                             \
  X(Datatype, i64, "ompi_mpi_int64_t")                                                             \
  X(Op, sum, "ompi_mpi_op_sum")                                                                    \
  X(Op, min, "ompi_mpi_op_min")                                                                    \
  X(Op, max, "ompi_mpi_op_max")

struct Library {
  // NOLINTBEGIN(bugprone-macro-parentheses): these are declarations.
#define LLMC_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  LLMC_MPI_FUNCTIONS(LLMC_DECLARE)
#undef LLMC_DECLARE
#define LLMC_DECLARE(Type, name, symbol) Type name = nullptr;
  LLMC_MPI_HANDLES(LLMC_DECLARE)
#undef LLMC_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)

  /// It stays loaded until the process ends.
  static Result<Library> load();
  std::string describe(int error) const;
};

} // namespace llmc::mpi
