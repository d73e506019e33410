// The driver, both as a program gets it and from behind memguard's back.
#pragma once

#include <cuda.h>

#include <array>

#include "tests/bench/timing.h"

namespace memguard::bench {

// The driver's own function, and the one that dlsym gives. They are the same if memguard is not loaded.
std::array<void*, 2> look_up(const char* symbol, const char* library = "libcuda.so.1");

template <class Function>
struct Entry {
  std::array<void*, 2> both;
  Function* operator[](bool guarded) const { return reinterpret_cast<Function*>(both[guarded ? 1 : 0]); }
};
#define QUOTE(symbol) #symbol
#define ENTRY(symbol) (::memguard::bench::Entry<decltype(symbol)>{::memguard::bench::look_up(QUOTE(symbol))})

void check(CUresult result, const char* call);
// For setting the scene.
#define CALL(symbol, ...) ::memguard::bench::check(ENTRY(symbol)[true](__VA_ARGS__), #symbol)

// Makes the primary context current, and gives a new stream.
CUstream begin_thread();
// Of 512 B each.
std::vector<CUdeviceptr> allocate(size_t count);
// It takes two pointers.
CUfunction idle_kernel();

// Under callgrind: makes `calls` calls in each of `windows` windows, which start with empty caches.
void count(const std::string& work, size_t windows, size_t calls);

void hot_copies();
void random_copies();
void threaded_copies();
void pool_pairs();
void blocks();
void launches();
void launches_in_streams();
void endurance();
void slices_in_streams();
void batch_beside_batch();
void graph_updates();
void repairs();
void sparse_batches();

}  // namespace memguard::bench
