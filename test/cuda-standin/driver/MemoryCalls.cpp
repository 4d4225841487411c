// Entry points that allocate, copy and fill memory.
#include "test/cuda-standin/driver/Context.h"

using namespace llmc::standin;

namespace {

bool isPageable(const Context &context, uint64_t address) {
  return !GlobalMemory::isDeviceAddress(address) && !context.memory.isPinned(address);
}

void queueCopy(Context &context, uint64_t destination, uint64_t source, size_t bytes,
               CUstream handle) {
  Stream &stream = context.stream(handle);
  GlobalMemory &memory = context.memory;
  const bool fromPageable = isPageable(context, source);
  const bool toPageable = isPageable(context, destination);
  if (bytes == 0 || (fromPageable && toPageable))
    fault(CUDA_ERROR_INVALID_VALUE, "the copy is empty, or involves no memory of the driver's");
  if (stream.capture && (fromPageable || toPageable))
    fault(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph's copies need pinned host memory");
  try {
    memory.checkBounds(fromPageable ? destination : source, bytes);
    memory.checkBounds(toPageable ? source : destination, bytes);
  } catch (const Fault &thrown) {
    fault(CUDA_ERROR_INVALID_VALUE, "{}", thrown.message);
  }

  Work work{.name = "a copy"};
  const auto *hostSource = reinterpret_cast<const char *>(source);
  if (fromPageable) {
    // The driver stages pageable memory before the call returns.
    work.run = [=, &memory, staged = std::string(hostSource, bytes)](const Accessor &accessor) {
      memory.write(accessor, destination, staged.data(), bytes);
    };
  } else if (toPageable) {
    work.run = [=, &memory](const Accessor &accessor) {
      memory.copyOut(accessor, reinterpret_cast<void *>(destination), source, bytes);
    };
  } else {
    work.run = [=, &memory](const Accessor &accessor) {
      memory.copy(accessor, destination, source, bytes);
    };
  }
  if (memory.isPinned(source))
    work.pinnedSource = {hostSource, bytes};
  context.queue.submit(stream, std::move(work));
}

void requireDeviceAddress(CUdeviceptr address) {
  if (!GlobalMemory::isDeviceAddress(address))
    fault(CUDA_ERROR_INVALID_VALUE, "{:#x} is no device address", address);
}

} // namespace

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return inContext(__func__, [&](Context &context) {
    *total = Settings::get().memoryBytes;
    *free = context.freeBytes();
  });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return inContext(__func__, [&](Context &context) {
    if (bytes == 0)
      fault(CUDA_ERROR_INVALID_VALUE, "the size is zero");
    if (bytes > context.freeBytes())
      throw Fault{CUDA_ERROR_OUT_OF_MEMORY};
    *address = context.memory.allocate(bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return inContext(__func__, [&](Context &context) {
    context.queue.finishAll();
    context.memory.free(address, false);
  });
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned) {
  return inContext(__func__, [&](Context &context) {
    if (bytes == 0)
      fault(CUDA_ERROR_INVALID_VALUE, "the size is zero");
    *pointer = reinterpret_cast<void *>(context.memory.allocatePinned(bytes));
  });
}

CUresult cuMemFreeHost(void *pointer) {
  return inContext(__func__, [&](Context &context) {
    context.queue.finishAll();
    context.memory.free(reinterpret_cast<uint64_t>(pointer), true);
  });
}

CUresult cuMemHostRegister(void *pointer, size_t bytes, unsigned) {
  return inContext(__func__, [&](Context &context) {
    if (bytes == 0 || context.memory.isPinned(reinterpret_cast<uint64_t>(pointer)))
      fault(CUDA_ERROR_INVALID_VALUE, "the range is empty, or pinned already");
    context.memory.pin(pointer, bytes);
  });
}

CUresult cuMemHostUnregister(void *pointer) { return cuMemFreeHost(pointer); }

CUresult cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  return inContext(
      __func__, [&](Context &context) { queueCopy(context, destination, source, bytes, stream); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void *source, size_t bytes,
                           CUstream stream) {
  return inContext(__func__, [&](Context &context) {
    requireDeviceAddress(destination);
    queueCopy(context, destination, reinterpret_cast<uint64_t>(source), bytes, stream);
  });
}

CUresult cuMemcpyDtoHAsync(void *destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  return inContext(__func__, [&](Context &context) {
    requireDeviceAddress(source);
    queueCopy(context, reinterpret_cast<uint64_t>(destination), source, bytes, stream);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr destination, unsigned char value, size_t bytes,
                         CUstream stream) {
  return inContext(__func__, [&](Context &context) {
    if (bytes == 0)
      return;
    const auto fill = [=, &memory = context.memory](const Accessor &accessor) {
      memory.checkBounds(destination, bytes);
      memory.write(accessor, destination, std::vector(bytes, value).data(), bytes);
    };
    context.queue.submit(context.stream(stream), {.name = "a fill", .run = fill});
  });
}
