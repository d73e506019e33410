// guest_stress OPERATIONS [faulty]: 16 threads allocate, map, copy and free, and pass buffers to one another,
// so that an address changes hands, kind and size all the time. Every call is correct, unless `faulty` mixes
// in some that are not.
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <set>
#include <thread>
#include <vector>

#include "include/memguard.h"
#include "tests/process/guest/calls.h"
#include "tests/support/kernels.h"

namespace memguard::test {
namespace {

constexpr unsigned kThreads = 16;
constexpr std::size_t kPage = 4096;

// Plain buffers that any thread may take, use and free.
std::array<std::atomic<CUdeviceptr>, 8> g_exchange;

class Worker {
 public:
  Worker(unsigned seed, CUdeviceptr grid) : state_(seed * 0x9e3779b97f4a7c15 + 1), grid_(grid) {}

  void run(long quota) {
    enter_context();
    MUST_WORK(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    MUST_WORK(cuStreamCreate(&second_, CU_STREAM_DEFAULT));
    MUST_WORK(cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING));
    kernel_ = load_function(kTwoPointers);
    while (operations < quota) step();
  }

  long operations = 0;
  long allocations = 0;
  long faults = 0;
  std::set<CUdeviceptr> addresses;

 private:
  std::uint64_t below(std::uint64_t limit) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return (state_ >> 33) % limit;
  }

  void step() {
    const std::uint64_t choice = below(100);
    if (choice < 8) return queued();
    if (choice < 40) return plain(8 + below(3000));
    if (choice < 60) return handed_over();
    if (choice < 72) return pitched();
    if (choice < 84) return pooled();
    if (choice < 88) return pinned();
    if (choice < 90) return registered();
    if (choice < 92) return plain(kBlock + below(kBlock));
    if (choice < 95) return mapped();
    if (grid_ != 0) faulty();
  }

  // The last bytes are those that a stale record would put out of bounds.
  void use(CUdeviceptr buffer, std::size_t size) {
    const std::uint64_t sent = state_;
    std::uint64_t received = 0;
    MUST_WORK(cuMemcpyHtoD(buffer + size - sizeof sent, &sent, sizeof sent));
    MUST_WORK(cuMemcpyDtoH(&received, buffer + size - sizeof sent, sizeof sent));
    MUST(received == sent);
    operations += 2;
  }

  void count_pair(CUdeviceptr address) {
    addresses.insert(address);
    ++allocations;
    operations += 2;
  }

  void plain(std::size_t size) {
    CUdeviceptr buffer = 0;
    MUST_WORK(cuMemAlloc(&buffer, size));
    use(buffer, size);
    MUST_WORK(cuMemFree(buffer));
    count_pair(buffer);
  }

  void handed_over() {
    const CUdeviceptr mine = small_buffer();
    count_pair(mine);
    const CUdeviceptr theirs = g_exchange[below(g_exchange.size())].exchange(mine);
    if (theirs == 0) return;
    use(theirs, 256);
    MUST_WORK(cuMemFree(theirs));
  }

  // Rows of 64 bytes: were this record to outlive its memory, some plain() copy would look like
  // `pitch-ignored`.
  void pitched() {
    CUdeviceptr buffer = 0;
    std::size_t pitch = 0;
    MUST_WORK(cuMemAllocPitch(&buffer, &pitch, 64, 3, 4));
    MUST_WORK(cuMemsetD2D8(buffer, pitch, 7, 64, 3));
    use(buffer + 2 * pitch, 64);
    MUST_WORK(cuMemFree(buffer));
    count_pair(buffer);
    MUST_WORK(cuMemAlloc(&buffer, 3 * 64));
    const char dense[3 * 64] = {};
    MUST_WORK(cuMemcpyHtoD(buffer, dense, sizeof dense));
    MUST_WORK(cuMemFree(buffer));
    count_pair(buffer);
  }

  void pooled() {
    const std::size_t size = 8 + below(3000);
    CUdeviceptr buffer = 0;
    MUST_WORK(cuMemAllocAsync(&buffer, size, stream_));
    MUST_WORK(cuMemsetD8Async(buffer, 1, size, stream_));
    MUST_WORK(cuMemFreeAsync(buffer, stream_));
    MUST_WORK(cuStreamSynchronize(stream_));
    count_pair(buffer);
    ++operations;
  }

  // Two streams hand the blocks of an arena to each other, behind a pinned upload and a host function.
  void queued() {
    CUdeviceptr arena = 0;
    void* host = nullptr;
    MUST_WORK(cuMemAlloc(&arena, 2048));
    MUST_WORK(cuMemAllocHost(&host, 512));
    const std::array blocks = {arena, arena + 1024};
    for (const CUdeviceptr block : blocks) memguard_block_made(reinterpret_cast<void*>(block), 512, stream_);
    MUST_WORK(cuLaunchHostFunc(
        stream_, [](void*) {}, nullptr));
    MUST_WORK(cuMemcpyHtoDAsync(blocks[0], host, 512, stream_));
    MUST_WORK(launch_with(kernel_, stream_, blocks[1], blocks[0]));
    MUST_WORK(cuEventRecord(event_, stream_));
    MUST_WORK(cuStreamWaitEvent(second_, event_, 0));
    MUST_WORK(cuMemsetD8Async(blocks[1], 0, 512, second_));
    MUST_WORK(cuStreamSynchronize(second_));
    for (const CUdeviceptr block : blocks) memguard_block_ended(reinterpret_cast<void*>(block));
    MUST_WORK(cuMemFreeHost(host));
    MUST_WORK(cuMemFree(arena));
    count_pair(arena);
    operations += 13;
  }

  void upload_from(void* host, std::size_t size) {
    CUdeviceptr buffer = 0;
    MUST_WORK(cuMemAlloc(&buffer, size));
    MUST_WORK(cuMemcpyHtoD(buffer, host, size));
    MUST_WORK(cuMemFree(buffer));
    count_pair(buffer);
    operations += 3;
  }

  void pinned() {
    const std::size_t size = 8 + below(3000);
    void* host = nullptr;
    MUST_WORK(cuMemAllocHost(&host, size));
    upload_from(host, size);
    MUST_WORK(cuMemFreeHost(host));
  }

  // The same pages are pageable, then registered, and then another thread's.
  void registered() {
    const std::size_t size = (1 + below(3)) * kPage;
    void* host = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    upload_from(host, size);
    MUST_WORK(cuMemHostRegister(host, size, 0));
    upload_from(host, size);
    MUST_WORK(cuMemHostUnregister(host));
    munmap(host, size);
  }

  void mapped() {
    const std::size_t size = (1 + below(2)) * kBlock;
    CUdeviceptr range = 0;
    MUST_WORK(cuMemAddressReserve(&range, size, 0, 0, 0));
    for (std::size_t at = 0; at < size; at += kBlock) {
      map_block(range + at);
      operations += 4;
    }
    use(range, size == kBlock ? kBlock : kBlock + 4);  // across two mappings
    MUST_WORK(cuMemUnmap(range, size));
    MUST_WORK(cuMemAddressFree(range, size));
    count_pair(range);
  }

  void faulty() {
    const CUdeviceptr buffer = small_buffer();
    MUST_WORK(download_column(grid_));
    MUST(overrun_from_site(buffer, below(8)) == CUDA_ERROR_INVALID_VALUE);
    MUST_WORK(cuMemcpyDtoD(buffer + 1, buffer, 200));
    MUST_WORK(cuMemFree(buffer));
    faults += 3;
    operations += 5;
  }

  std::uint64_t state_;
  CUdeviceptr grid_;
  CUstream stream_ = nullptr;
  CUstream second_ = nullptr;
  CUevent event_ = nullptr;
  CUfunction kernel_ = nullptr;
};

}  // namespace
}  // namespace memguard::test

int main(int argc, char** argv) {
  using namespace memguard::test;
  MUST(argc >= 2);
  CUdeviceptr grid = 0;
  // Without `faulty`, the threads also race to make the first call.
  if (argc > 2) {
    enter_context();
    grid = sparse_grid();
  }
  std::vector<Worker> workers;
  std::vector<std::thread> threads;
  workers.reserve(kThreads);
  threads.reserve(kThreads);
  for (unsigned i = 0; i < kThreads; ++i)
    threads.emplace_back(&Worker::run, &workers.emplace_back(i, grid), std::atol(argv[1]) / kThreads);
  for (std::thread& thread : threads) thread.join();

  enter_context();
  for (const CUdeviceptr left : g_exchange) MUST(left == 0 || cuMemFree(left) == CUDA_SUCCESS);
  Worker all(0, 0);
  for (Worker& worker : workers) {
    all.operations += worker.operations;
    all.allocations += worker.allocations;
    all.faults += worker.faults;
    all.addresses.merge(worker.addresses);
  }
  say("operations", all.operations);
  say("allocations", all.allocations);
  say("addresses", static_cast<long long>(all.addresses.size()));
  say("faults", all.faults);
}
