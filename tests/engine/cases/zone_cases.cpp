// Red zones: what they catch, and that nothing else shows them.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#include "tests/support/cuda_scene.h"
#include "tests/support/kernels.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = 1024;
constexpr unsigned kWord = 0x01020304;

CUstream new_stream() {
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

bool holds_only(Address address, std::size_t size, unsigned char value) {
  std::vector<unsigned char> bytes(size);
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH(bytes.data(), address, size));
  return bytes == std::vector<unsigned char>(size, value);
}

// An allocation between two others, which a bare driver puts right beside it.
struct Row {
  Address left = allocate_device(kSize);
  Address middle = allocate_device(kSize);
  Address right = allocate_device(kSize);
  CUfunction store = load_function(kStore);
  CUfunction given = load_function(kTwoPointers);
  CUstream stream = new_stream();

  Row() {
    for (const Address address : {left, middle, right}) OK(cuMemsetD8(address, 9, kSize));
    OK(cuCtxSynchronize());
    note_unsigned("at_allocation", middle);
  }
  // The simulator's kernels cannot index. So the write is one kernel's, which is given no allocation, and
  // the next is given the allocation.
  void write_at(Address address, Address named) const {
    OK(launch_with(store, stream, address, kWord));
    OK(launch_with(given, stream, named, named));
  }
  void conclude() const {
    note("neighbours", holds_only(left, kSize, 9) && holds_only(right, kSize, 9) ? "intact" : "changed");
  }
};

void check_bounds(Address address, std::size_t size) {
  CUdeviceptr base = 0;
  std::size_t told = 0;
  OK(cuMemGetAddressRange(&base, &told, address + size - 1));
  CHECK_EQ(base, address);
  CHECK_EQ(told, size);
  OK(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address + 1));
  OK(cuPointerGetAttribute(&told, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address + 1));
  CHECK_EQ(base, address);
  CHECK_EQ(told, size);
}

}  // namespace

CASE_AND_TWIN(past_the_end) {
  const Row row;
  row.write_at(row.middle + kSize - (faulty ? 0 : 4), row.middle);
  row.conclude();
}

CASE_AND_TWIN(before_the_start) {
  const Row row;
  row.write_at(row.middle - (faulty ? 8 : 0), row.middle);
  row.conclude();
}

CASE_AND_TWIN(by_one_byte) {
  const Row row;
  const Address odd = allocate_device(faulty ? 1003 : 1004);
  OK(launch_with(row.store, row.stream, odd + 1000, kWord));
  OK(cuStreamSynchronize(row.stream));
}

CASE_AND_TWIN(found_at_the_free) {
  const Row row;
  OK(launch_with(row.store, row.stream, row.middle + kSize + (faulty ? 4 : -4), kWord));
  OK(cuMemFree(row.middle));
  row.conclude();
}

CASE_AND_TWIN(found_at_exit) {
  const Row row;
  OK(launch_with(row.store, row.stream, row.middle + kSize + (faulty ? 4 : -4), kWord));
  row.conclude();
}

CASE_AND_TWIN(found_at_a_reset) {
  const Row row;
  OK(launch_with(row.store, row.stream, row.middle + kSize + (faulty ? 4 : -4), kWord));
  OK(cuDevicePrimaryCtxReset(0));
  end_process_after_case();
}

CASE_AND_TWIN(in_a_graph) {
  const Row row;
  begin_capture(row.stream);
  row.write_at(row.middle + kSize - (faulty ? 0 : 4), row.middle);
  CUgraphExec graph = instantiate(end_capture(row.stream));
  for (int i = 0; i < 3; ++i) OK(cuGraphLaunch(graph, row.stream));
  row.conclude();
}

CASE_AND_TWIN(in_a_pool) {
  const Row row;
  CUdeviceptr pooled = 0;
  OK(cuMemAllocAsync(&pooled, 1002, row.stream));
  OK(launch_with(row.store, row.stream, pooled + (faulty ? 1000 : 996), kWord));
  OK(cuMemFreeAsync(pooled, row.stream));
  OK(cuStreamSynchronize(row.stream));
}

CASE_AND_TWIN(past_the_last_row) {
  const Row row;
  CUdeviceptr rows = 0;
  std::size_t pitch = 0;
  OK(cuMemAllocPitch(&rows, &pitch, 100, 3, 4));
  row.write_at(rows + (faulty ? 3 : 2) * pitch, rows);
  row.conclude();
}

CASE(bounds_are_the_programs) {
  CUstream stream = new_stream();
  for (const std::size_t size : {2, 1000, 4096, (2 << 20) + 8}) {
    const Address plain = allocate_device(size);
    check_bounds(plain, size);
    CHECK_EQ(plain % (size > 1 << 20 ? 2 << 20 : 256), 0);
    CHECK(cuMemFree(plain + 1) != CUDA_SUCCESS);
    OK(cuMemFree(plain));
  }
  CUdeviceptr rows = 0;
  std::size_t pitch = 0;
  OK(cuMemAllocPitch(&rows, &pitch, 100, 3, 4));
  note("pitch", static_cast<long long>(pitch));
  OK(cuMemsetD2D8(rows, pitch, 5, pitch, 3));
  CHECK(holds_only(rows, 3 * pitch, 5));
  OK(cuMemFree(rows));

  CUdeviceptr pooled = 0;
  CUmemoryPool pool = nullptr;
  cuuint64_t used = 0;
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  OK(cuMemAllocAsync(&pooled, 4096, stream));
  OK(cuStreamSynchronize(stream));
  OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
  note("used", static_cast<long long>(used));
  OK(cuMemFree(pooled));
}

CASE(copy_into_a_zone) {
  const Address address = allocate_device(1000);
  const std::vector<unsigned char> bytes(1004, 1);
  note("longer", cuMemcpyHtoD(address, bytes.data(), 1004));
  note("beside", cuMemcpyHtoD(address + 1008, bytes.data(), 4));
  OK(cuMemFree(address));
}

CASE(all_that_is_left) {
  std::size_t free = 0;
  std::size_t total = 0;
  OK(cuMemGetInfo(&free, &total));
  CUdeviceptr all = 0;
  note("result", cuMemAlloc(&all, free));
  check_bounds(all, free);
  OK(cuMemFree(all));
}
