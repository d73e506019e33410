// Stands in for the part of PyTorch's libc10 that its allocator reports to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace c10 {

struct Device {
  int8_t type;
  int8_t index;
};
void reportMemoryUsageToProfiler(void* block, int64_t size, size_t allocated, size_t reserved, Device device);
void reportOutOfMemoryToProfiler(int64_t size, size_t allocated, size_t reserved, Device device);

struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};
struct Error {
  Error(SourceLocation place, std::string message);
  std::string text;
};
struct OutOfMemoryError : Error {
  using Error::Error;
};

}  // namespace c10
