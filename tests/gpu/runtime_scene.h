// What the cases that nvcc builds share. They are on support/case_frame.h, and use the CUDA runtime.
#pragma once

#include <algorithm>
#include <vector>

#include "tests/support/case_frame.h"
#include "tests/support/hold.h"

namespace memguard::test {

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline void hold(cudaStream_t stream) { OK(cudaLaunchHostFunc(stream, wait_for_release, new_hold())); }

inline void order(cudaStream_t first, cudaStream_t then) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  OK(cudaEventRecord(event, first));
  OK(cudaStreamWaitEvent(then, event));
  OK(cudaEventDestroy(event));
}

inline int* device_ints(size_t count, int value = 0) {
  int* memory = nullptr;
  OK(cudaMalloc(&memory, count * sizeof(int)));
  OK(cudaMemcpy(memory, std::vector<int>(count, value).data(), count * sizeof(int), cudaMemcpyHostToDevice));
  OK(cudaDeviceSynchronize());
  return memory;
}

inline int* pinned_ints(size_t count, int value = 0) {
  int* memory = nullptr;
  OK(cudaMallocHost(&memory, count * sizeof(int)));
  std::fill_n(memory, count, value);
  return memory;
}

inline void upload(int* to, const int* from, size_t count, cudaStream_t stream) {
  OK(cudaMemcpyAsync(to, from, count * sizeof(int), cudaMemcpyHostToDevice, stream));
}

// Once all work is done.
inline std::vector<int> contents(const int* memory, size_t count = 1) {
  std::vector<int> values(count);
  release_holds();
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(values.data(), memory, count * sizeof(int), cudaMemcpyDefault));
  return values;
}

}  // namespace memguard::test
