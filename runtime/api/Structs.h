// Reads and writes the structs of a program that was built against another release's llmc.h.
#pragma once

#include "runtime/api/llmc.h"
#include "runtime/base/Status.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace llmc::api {

/// A struct's name, and its size in the first release, which no caller's is below.
struct FirstRelease {
  const char *name;
  size_t size;
};

// New fields must start at the old size and leave no padding, which a caller need not have zeroed.
template <typename T>
inline constexpr FirstRelease kFirst{};
template <>
inline constexpr FirstRelease kFirst<llmc_load_options>{
    "llmc_load_options", offsetof(llmc_load_options, user) + sizeof(void *)};
template <>
inline constexpr FirstRelease kFirst<llmc_settings>{
    "llmc_settings", offsetof(llmc_settings, eos_token_count) + sizeof(size_t)};
template <>
inline constexpr FirstRelease kFirst<llmc_request>{
    "llmc_request", offsetof(llmc_request, settings) + sizeof(void *)};
template <>
inline constexpr FirstRelease kFirst<llmc_callbacks>{
    "llmc_callbacks", offsetof(llmc_callbacks, user) + sizeof(void *)};

template <typename T>
Status checkSize(size_t size) {
  constexpr size_t kLargest = 4096; // Catches a size that was never set.
  if (size >= kFirst<T>.size && size <= kLargest && size % alignof(T) == 0)
    return {};
  return fail("{0}.size is {1}, but must be sizeof({0}); start with LLMC_INIT", kFirst<T>.name,
              size);
}

/// This release's form of `given`, with zero in the fields that it lacks. Null is all zero.
template <typename T>
Result<T> readStruct(const T *given) {
  T ours = LLMC_INIT(T);
  if (!given)
    return ours;
  LLMC_TRY(checkSize<T>(given->size));
  const std::span bytes(reinterpret_cast<const char *>(given), given->size);
  const size_t shared = std::min(bytes.size(), sizeof ours);
  if (std::ranges::any_of(bytes.subspan(shared), [](char byte) { return byte != 0; }))
    return fail("{} sets a field that llmc " LLMC_VERSION " does not have", kFirst<T>.name);
  std::memcpy(&ours, given, shared);
  return ours;
}

/// Keeps `destination`'s size, and zeroes the fields that this release does not have.
template <typename T>
Status writeStruct(T ours, T *destination) {
  LLMC_TRY(checkSize<T>(destination->size));
  ours.size = destination->size;
  std::memset(destination, 0, ours.size);
  std::memcpy(destination, &ours, std::min(ours.size, sizeof ours));
  return {};
}

template <typename T>
Result<std::span<const T>> readList(const char *name, const T *items, size_t count) {
  if (!items && count > 0)
    return fail("{} is NULL, but its count is {}", name, count);
  return std::span(items, count);
}

} // namespace llmc::api
