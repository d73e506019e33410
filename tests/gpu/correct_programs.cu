// Correct CUDA C++ with several streams, and the toolkit's libraries. It prints NAME=checksum for each.
#include <cufft.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <cstdio>
#include <cstdlib>
#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <vector>

#define OK(call) \
  if ((call) != 0) std::exit(std::printf("failed=%d\n", __LINE__) != 0)

namespace {

constexpr int kCount = 1 << 16;
constexpr size_t kBytes = kCount * sizeof(float);

__global__ void lag() {
  for (const long long start = clock64(); clock64() - start < 5'000'000;) continue;
}

__global__ void square(float* values) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] *= values[i];
}

__global__ void smooth(float* to, const float* from, int first, int end) {
  const int i = first + blockIdx.x * blockDim.x + threadIdx.x;
  if (i < end) to[i] = (from[i - 1] + from[i + 1]) / 2;
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return event;
}

template <class T>
T* on_device(const std::vector<T>& values) {
  T* device = nullptr;
  OK(cudaMalloc(&device, values.size() * sizeof(T)));
  OK(cudaMemcpy(device, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  OK(cudaDeviceSynchronize());
  return device;
}

std::vector<float> ramp(int count = kCount) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = i % 13;
  return values;
}

void* workspace(size_t bytes) { return on_device(std::vector<char>(bytes + 1)); }

double sum(const float* device, int count = kCount) {
  std::vector<float> values(count);
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(values.data(), device, count * sizeof(float), cudaMemcpyDeviceToHost));
  return std::accumulate(values.begin(), values.end(), 0.0);
}

// The two halves of one pinned and one device allocation take turns, through three streams.
double double_buffered() {
  cudaStream_t up = new_stream(), work = new_stream(), down = new_stream();
  cudaEvent_t passed = new_event(), done[2] = {new_event(), new_event()};
  float* host = nullptr;
  float* device = on_device(ramp(2 * kCount));
  OK(cudaMallocHost(&host, 2 * kBytes));
  double total = 0;
  for (int round = 0; round < 12; ++round) {
    const int half = round % 2 * kCount;
    OK(cudaEventSynchronize(done[round % 2]));
    if (round >= 2) total += host[half] + host[half + kCount - 1];
    std::fill_n(host + half, kCount, round);
    OK(cudaMemcpyAsync(device + half, host + half, kBytes, cudaMemcpyHostToDevice, up));
    OK(cudaEventRecord(passed, up));
    OK(cudaStreamWaitEvent(work, passed));
    lag<<<1, 1, 0, work>>>();
    square<<<kCount / 256, 256, 0, work>>>(device + half);
    OK(cudaEventRecord(passed, work));
    OK(cudaStreamWaitEvent(down, passed));
    OK(cudaMemcpyAsync(host + half, device + half, kBytes, cudaMemcpyDeviceToHost, down));
    OK(cudaEventRecord(done[round % 2], down));
  }
  return total + sum(device);
}

// The edges go round through the host while the interior is computed, from the same base pointers.
double halo_exchange() {
  constexpr int kHalo = 64;
  cudaStream_t interior = new_stream(), edges = new_stream();
  float *from = on_device(ramp()), *to = on_device(ramp()), *host = nullptr;
  OK(cudaMallocHost(&host, kHalo * sizeof(float)));
  for (int step = 0; step < 8; ++step) {
    lag<<<1, 1, 0, interior>>>();
    smooth<<<kCount / 256, 256, 0, interior>>>(to, from, kHalo, kCount - 2 * kHalo);
    smooth<<<1, kHalo, 0, edges>>>(to, from, kCount - 2 * kHalo, kCount - kHalo);
    OK(cudaMemcpyAsync(host, to + kCount - 2 * kHalo, kHalo * sizeof(float), cudaMemcpyDeviceToHost, edges));
    OK(cudaMemcpyAsync(to, host, kHalo * sizeof(float), cudaMemcpyHostToDevice, edges));
    OK(cudaStreamSynchronize(edges));
    OK(cudaStreamSynchronize(interior));
    std::swap(from, to);
  }
  return sum(from);
}

double thrust_and_cub() {
  cudaStream_t stream = new_stream();
  const std::vector<float> values = ramp();
  thrust::device_vector<float> sorted(values.begin(), values.end());
  OK(cudaDeviceSynchronize());
  thrust::sort(thrust::cuda::par.on(stream), sorted.begin(), sorted.end());
  thrust::inclusive_scan(thrust::cuda::par_nosync.on(stream), sorted.begin(), sorted.end(), sorted.begin());
  float* largest = on_device(ramp(1));
  size_t bytes = 0;
  void* scratch = nullptr;
  OK(cub::DeviceReduce::Max(nullptr, bytes, sorted.data().get(), largest, kCount, stream));
  OK(cudaMallocAsync(&scratch, bytes, stream));
  OK(cub::DeviceReduce::Max(scratch, bytes, sorted.data().get(), largest, kCount, stream));
  OK(cudaFreeAsync(scratch, stream));
  return sum(largest, 1);
}

double fourier() {
  float* signal = on_device(ramp());
  float* spectra[2] = {on_device(ramp(kCount + 2)), on_device(ramp(kCount + 2))};
  for (float* spectrum : spectra) {
    cufftHandle plan = 0;
    cudaStream_t stream = new_stream();
    OK(cufftPlan1d(&plan, kCount, CUFFT_R2C, 1));
    OK(cufftSetStream(plan, stream));
    lag<<<1, 1, 0, stream>>>();
    OK(cufftExecR2C(plan, signal, reinterpret_cast<cufftComplex*>(spectrum)));
  }
  return sum(spectra[0]) + sum(spectra[1]);
}

double solver() {
  constexpr int kOrder = 256;
  std::vector<float> values = ramp();
  for (int i = 0; i < kOrder; ++i) values[i * kOrder + i] = 4000;
  float *matrix = on_device(values), *right = on_device(ramp(kOrder));
  int *pivots = on_device(std::vector<int>(kOrder)), *info = on_device(std::vector<int>(1)), size = 0;
  cusolverDnHandle_t handle = nullptr;
  OK(cusolverDnCreate(&handle));
  OK(cusolverDnSetStream(handle, new_stream()));
  OK(cusolverDnSgetrf_bufferSize(handle, kOrder, kOrder, matrix, kOrder, &size));
  OK(cusolverDnSgetrf(handle, kOrder, kOrder, matrix, kOrder,
                      static_cast<float*>(workspace(size * sizeof(float))), pivots, info));
  OK(cusolverDnSgetrs(handle, CUBLAS_OP_N, kOrder, 1, matrix, kOrder, pivots, right, kOrder, info));
  return sum(right, kOrder);
}

double sparse() {
  std::vector<int> numbers(kCount + 1);
  std::iota(numbers.begin(), numbers.end(), 0);
  float* product = on_device(ramp());
  const float one = 1;
  cusparseHandle_t handle = nullptr;
  cusparseSpMatDescr_t diagonal = nullptr;
  cusparseDnVecDescr_t x = nullptr, y = nullptr;
  size_t bytes = 0;
  OK(cusparseCreate(&handle));
  OK(cusparseSetStream(handle, new_stream()));
  OK(cusparseCreateCsr(&diagonal, kCount, kCount, kCount, on_device(numbers), on_device(numbers),
                       on_device(ramp()), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO,
                       CUDA_R_32F));
  OK(cusparseCreateDnVec(&x, kCount, on_device(ramp()), CUDA_R_32F));
  OK(cusparseCreateDnVec(&y, kCount, product, CUDA_R_32F));
  constexpr auto kPlain = CUSPARSE_OPERATION_NON_TRANSPOSE;
  OK(cusparseSpMV_bufferSize(handle, kPlain, &one, diagonal, x, &one, y, CUDA_R_32F, CUSPARSE_SPMV_CSR_ALG2,
                             &bytes));
  OK(cusparseSpMV(handle, kPlain, &one, diagonal, x, &one, y, CUDA_R_32F, CUSPARSE_SPMV_CSR_ALG2,
                  workspace(bytes)));
  return sum(product);
}

}  // namespace

int main() {
#define RUN(name) std::printf(#name "=sum%.17g\n", name())
  RUN(double_buffered);
  RUN(halo_exchange);
  RUN(thrust_and_cub);
  RUN(fourier);
  RUN(solver);
  RUN(sparse);
}
