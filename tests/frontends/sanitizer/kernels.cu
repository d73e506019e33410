// The kernels of access_cases.cpp. Their PTX runs on a GPU and on the simulator. A comment at the end of a
// line marks it for the tests.
#include <cstdint>

namespace {
__device__ __forceinline__ int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }
}  // namespace

struct Operands {
  int* out;
  int* unused[5];
  const int* in;
};

__constant__ const int* g_constant;
__device__ int g_counter;

extern "C" {

__global__ void fill(int* out, int first, int value) {
  out[first + thread_number()] = value;  // filled
}

__global__ void add_one(int* out, const int* in, int first) {
  const int value = in[first + thread_number()];  // loaded
  out[thread_number()] = value + 1;               // stored
}

__global__ void add_one_in_struct(Operands operands) {
  operands.out[thread_number()] = operands.in[thread_number()] + 1;  // through_struct
}

__global__ void copy_words(int* out, const int* in) { out[thread_number()] = in[thread_number()]; }

__global__ void copy_halves(uint16_t* out, const uint16_t* in) { out[thread_number()] = in[thread_number()]; }

__global__ void count(int* counter, int index) {
  atomicAdd(counter + index, 1);  // counted
}

// Four instructions of one line.
__global__ void sum_of_four(int* out, const int* in) {
  *out = in[0] + in[3] + in[6] + in[9];  // summed
}

__global__ void two_lines(int* first, int* second, int index) {
  first[index] = 1;   // first_line
  second[index] = 2;  // second_line
}

__global__ void mark_row(char* out, int row, int stride, int wide) {
  out[wide != 0 ? int64_t{row} * stride : int64_t{row * stride}] = 7;  // marked
}

__global__ void blur(int* out, const int* in, int count, int guarded) {
  const int next = thread_number() + 1;
  const int value =
      guarded != 0 && next >= count ? 0 : *static_cast<const volatile int*>(in + next);  // border
  out[thread_number()] = next < count ? value : 1;
}

// One instruction reads all of `left`, and then the start of `right`.
__global__ void join(int* out, const int* left, const int* right, int count) {
  const int i = thread_number();
  out[i] = *(i < count ? left + i : right + (i - count)) + 1;
}

__global__ void ping_pong(int* a, int* b, int rounds) {
#pragma unroll 1
  for (int i = 0; i < rounds; ++i) {
    b[threadIdx.x] = a[threadIdx.x] + 1;
    int* swapped = a;
    a = b;
    b = swapped;
  }
}

__global__ void gather(int* out, const int* const* table, int index) {
  out[thread_number()] = table[thread_number()][index] + 1;  // gathered
}

__global__ void use_variables(int* out) { *out = *g_constant + atomicAdd(&g_counter, 1); }

__global__ void sum_backwards(int* out, const int* end) {
  out[thread_number()] = end[-1 - thread_number()] + 1;
}

__global__ void await_flag(const volatile int* flag, int* out) {
  while (*flag == 0) {
  }
  *out = 42;
}
}
