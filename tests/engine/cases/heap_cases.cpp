// Copies from and to the blocks of malloc and new.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = 4096;
using Bytes = std::vector<unsigned char>;

Address device_of_sevens(std::size_t size = kSize) {
  const Address address = allocate_device(size);
  OK(cuMemsetD8(address, 7, size));
  OK(cuCtxSynchronize());
  return address;
}

Bytes contents(Address address, std::size_t size = kSize) {
  Bytes bytes(size);
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH(bytes.data(), address, size));
  return bytes;
}

// The compiler is not to see what becomes of a block.
void* hidden(void* block) {
  asm volatile("" : "+r"(block));
  return block;
}

void upload(const void* block, std::size_t size) {
  const Address device = device_of_sevens();
  note("result", cuMemcpyHtoD(device, block, size));
  note("bytes", contents(device) == Bytes(kSize, 7) ? "untouched" : "written");
}

}  // namespace

void* make_block(std::size_t size) { return std::memset(std::malloc(size), 1, size); }
void drop_block(void* block) { std::free(hidden(block)); }

CASE_AND_TWIN(upload_past_malloc) { upload(make_block(100), faulty ? 101 : 100); }
CASE_AND_TWIN(upload_past_new) { upload(new float[25](), faulty ? 104 : 100); }
CASE_AND_TWIN(upload_past_aligned) {
  upload(std::memset(std::aligned_alloc(256, 512), 1, 512), faulty ? 513 : 512);
}
CASE_AND_TWIN(upload_past_shrunk) { upload(std::realloc(make_block(2000), 100), faulty ? 2000 : 100); }

CASE_AND_TWIN(download_past_malloc) {
  const Address device = device_of_sevens();
  auto* block = static_cast<unsigned char*>(hidden(make_block(100)));
  const unsigned char after = block[101];
  note("result", cuMemcpyDtoH(block + 4, device, faulty ? 100 : 96));
  note("bytes", block[101] != after ? "overrun" : block[99] == 1 ? "untouched" : "written");
}

CASE_AND_TWIN(upload_after_free) {
  void* block = make_block(1000);
  if (faulty) drop_block(block);
  make_block(2000);
  upload(block, 1000);
}

CASE_AND_TWIN(graph_after_free) {
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  const Address device = device_of_sevens();
  void* block = make_block(1000);
  begin_capture(stream);
  OK(cuMemcpyHtoDAsync(device, block, 1000, stream));
  CUgraphExec graph = instantiate(end_capture(stream));
  OK(cuGraphLaunch(graph, stream));
  OK(cuStreamSynchronize(stream));
  OK(cuMemsetD8(device, 7, kSize));
  OK(cuCtxSynchronize());
  if (faulty) drop_block(block);
  note("result", cuGraphLaunch(graph, stream));
  note("bytes", contents(device) == Bytes(kSize, 7) ? "untouched" : "written");
}

// The block is large enough for its pages to go with it, and for the next one to get its address.
CASE_AND_TWIN(registered_and_freed) {
  constexpr std::size_t kLarge = 64 << 20;
  constexpr std::size_t kCopied = 4 << 20;  // the driver makes a small upload with the CPU
  const Address device = device_of_sevens(kCopied);
  void* old = make_block(kLarge);
  OK(cuMemHostRegister(old, kLarge, 0));
  if (!faulty) OK(cuMemHostUnregister(old));
  drop_block(old);
  void* next = std::memset(std::malloc(kLarge), 2, kLarge);
  if (faulty && next != old) return note("skipped", "the allocator gave another address");
  note("result", cuMemcpyHtoD(device, next, kCopied));
  note("bytes", contents(device, kCopied) == Bytes(kCopied, 2) ? "right" : "wrong");
}

CASE(usable_size_is_the_programs) {
  void* block = make_block(100);
  const std::size_t size = malloc_usable_size(block);
  upload(std::memset(block, 1, size), size);
}

// Blocks are filed by size, in steps of 16 times.
CASE(the_end_of_a_block_of_each_size) {
  const Address device = allocate_device(2);
  int refused = 0;
  for (std::size_t step = 16; step <= 1 << 24; step *= 16) {
    for (const std::size_t size : {step - 1, step, step + 1, 5 * step}) {
      char* block = static_cast<char*>(make_block(size));
      OK(cuMemcpyHtoD(device, block + size - 1, 1));
      refused += cuMemcpyHtoD(device, block + size - 1, 2) != CUDA_SUCCESS ? 1 : 0;
      drop_block(block);
    }
  }
  note("refused", refused);
}

CASE(threads_and_forks) {
  const auto churn = [] {
    for (int i = 0; i < 20'000; ++i) drop_block(std::realloc(make_block(1 + i % 700), 1 + i % 3000));
  };
  std::thread other(churn);
  for (int i = 0; i < 5; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      churn();
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK_EQ(status, 0);
  }
  other.join();
  upload(make_block(100), 100);
}
