// A kernel faults among many that are in flight. A `// name` marks a line for the tests.
#include <unistd.h>

#include <cassert>
#include <cstdlib>

#include "tests/gpu/runtime_scene.h"

using namespace memguard::test;

struct Layer {
  const int* weights;
  const int* bias;
  int sizes[12];
};

__global__ void increment(int* values) {
  assert(values[threadIdx.x] >= 0);
  values[threadIdx.x] += 1;
}

__global__ void apply_layer(int* out, Layer layer) {
  out[threadIdx.x] = layer.weights[threadIdx.x] + layer.bias[threadIdx.x];
}

__global__ void store_wide(char* bytes, int offset) {
  *reinterpret_cast<int4*>(bytes + offset) = {7, 7, 7, 7};
}

__global__ void check_length(int* values, int length) {
  assert(length <= 64);
  values[0] = length;
}

__global__ void read_entry(int* out, int* const* table) { *out = *table[1]; }

namespace {

// With a pause, each launch is due a mark of its own.
template <class Launch>
void among_others(int* shared, useconds_t pause, Launch suspect) {
  if (std::getenv("CUDA_LAUNCH_BLOCKING") != nullptr) {
    pause = 0;
  } else {
    hold(nullptr);
  }
  for (int i = 0; i < 30; ++i) {
    if (pause != 0) usleep(pause);
    if (i == 17) {
      suspect();
    } else {
      increment<<<1, 64>>>(shared);
    }
  }
  release_holds();
  const cudaError_t error = cudaDeviceSynchronize();
  note("error", error);
  if (error != cudaSuccess) end_process_after_case();
}

}  // namespace

CASE_AND_TWIN(null_in_a_large_struct) {
  int* out = device_ints(64);
  const Layer layer{device_ints(64), faulty ? nullptr : device_ints(64), {}};
  among_others(out, 300, [&] {
    apply_layer<<<1, 64>>>(out, layer);  // guilty
  });
}

CASE_AND_TWIN(misaligned_inside_the_kernel) {
  int* buffer = device_ints(64);
  among_others(buffer, 300, [&] {
    store_wide<<<1, 1>>>(reinterpret_cast<char*>(buffer), faulty ? 24 : 32);  // guilty
  });
}

// The launches share marks, and the others could assert too: only the assert's text tells.
CASE_AND_TWIN(failed_assert) {
  int* buffer = device_ints(64);
  among_others(buffer, 0, [&] {
    check_length<<<1, 1>>>(buffer, faulty ? 65 : 64);  // guilty
  });
}

CASE_AND_TWIN(freed_entry_of_a_table) {
  int *out = device_ints(64), *entries[2] = {out, nullptr};
  int** table = reinterpret_cast<int**>(device_ints(4));
  increment<<<1, 64>>>(out);              // or the buffer for its asserts would take the freed addresses
  OK(cudaMalloc(&entries[1], 64 << 20));  // made
  OK(cudaMemcpy(table, entries, sizeof entries, cudaMemcpyHostToDevice));
  OK(cudaMemset(entries[1], 0, sizeof(int)));
  if (faulty) OK(cudaFree(entries[1]));  // freed
  among_others(out, 300, [&] {
    read_entry<<<1, 1>>>(out, table);  // guilty
  });
}
