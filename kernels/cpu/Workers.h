// The threads that a kernel runs on. The runtime supplies them.
#pragma once

#include "kernels/cpu/Bf16Instructions.h"

#include <cstdint>
#include <optional>

namespace llmc::cpu {

inline constexpr int64_t kWorkspaceFloats = int64_t{512} * 1024;

/// One thread's part in a job.
class Tasks {
public:
  virtual ~Tasks() = default;
  /// Claims a task: as a rule the one after this thread's last, so prefetching for it pays.
  virtual std::optional<int64_t> next() = 0;
  /// kWorkspaceFloats that only this thread uses, aligned to a page. Nothing outlasts the job.
  virtual float *workspace() = 0;
};

class Workers {
public:
  virtual ~Workers() = default;
  virtual int count() const = 0;

  Bf16Option bf16;

  /// Calls `body(Tasks &)` on each thread that wins one of the tasks, and returns when all are
  /// done. The body must call next() until it yields nothing, and must start no job of its own.
  template <typename Body>
  void share(int64_t tasks, const Body &body) {
    run(tasks, {&body, [](const void *context, Tasks &claims) {
                  (*static_cast<const Body *>(context))(claims);
                }});
  }

  /// Calls `body(begin, end)` on ranges that cover `size`, of at least `least` where there are two.
  template <typename Body>
  void split(int64_t size, int64_t least, const Body &body) {
    const int64_t most = count() == 1 ? 1 : int64_t{4} * count();
    const int64_t wanted = least > 1 ? size / least : size;
    const int64_t tasks = wanted < most ? wanted : most;
    if (tasks > 1)
      share(tasks, [&](Tasks &claims) {
        while (const auto task = claims.next())
          body(size * *task / tasks, size * (*task + 1) / tasks);
      });
    else if (size > 0)
      body(int64_t{0}, size);
  }

protected:
  struct Job {
    const void *context = nullptr;
    void (*body)(const void *context, Tasks &claims) = nullptr;
  };
  virtual void run(int64_t tasks, Job job) = 0;
};

} // namespace llmc::cpu
