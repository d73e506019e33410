#include "tests/frontends/pools/c10.h"

namespace {
int64_t g_profiled = 0;
}

void c10::reportMemoryUsageToProfiler(void*, int64_t size, size_t allocated, size_t reserved, Device device) {
  if (allocated == 1 && reserved == 2 && device.type == 1) g_profiled += size;
}

void c10::reportOutOfMemoryToProfiler(int64_t size, size_t allocated, size_t reserved, Device device) {
  if (allocated == 1 && reserved == 2 && device.type == 1) g_profiled = -size;
}

c10::Error::Error(SourceLocation place, std::string message)
    : text(std::move(message) + std::to_string(place.line)) {}

extern "C" int64_t profiled_bytes() { return g_profiled; }
