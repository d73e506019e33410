// Many accesses at once. The times are printed as figures, and never checked.
#include <chrono>

#include "tests/frontends/cpu_access/buffer.h"

namespace memguard::test {
namespace {

template <class Work>
void timed(const char* key, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  OK(cuCtxSynchronize());  // counts what memguard has put off
  note(key, (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1));
}

}  // namespace

CASE(bulk) {
  const std::size_t size = 64 * kMiB;
  Buffer buffer(size);
  Bytes host(size);
  CHECK_EQ(*cpu(buffer.at), buffer.expected[0]);  // the first finding loads the tables of source lines
  timed("us_memcpy_from_device", [&] { std::memcpy(host.data(), cpu(buffer.at), size); });
  CHECK(host == buffer.expected);
  timed("us_memcmp", [&] { CHECK_EQ(std::memcmp(host.data(), cpu(buffer.at), size), 0); });

  timed("us_memmove", [&] { std::memmove(cpu(buffer.at + 1001), cpu(buffer.at), size - 1001); });
  std::memmove(&buffer.expected[1001], buffer.expected.data(), size - 1001);
  CHECK(buffer.is_as_expected());

  timed("us_memset", [&] { std::memset(cpu(buffer.at + 3), 8, size - 7); });
  std::memset(&buffer.expected[3], 8, size - 7);
  CHECK(buffer.is_as_expected());

  timed("us_memcpy_to_device", [&] {
    std::memcpy(cpu(buffer.at), host.data(), size);
    CHECK(downloaded_unseen(buffer.at + size - 64, 64) == Bytes(host.end() - 64, host.end()));
  });
  CHECK(downloaded(buffer.at, size) == host);
}

CASE(long_loop) {
  constexpr std::size_t kCount = kMiB + 10;
  const Buffer buffer(kCount * sizeof(int));
  auto* values = cpu<unsigned>(buffer.at);
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  for (unsigned round = 1; round <= 2; ++round) {
    // The second round starts with pages that the first left open.
    OK(cuMemsetD32Async(buffer.at, round, kCount, stream));
    timed("us_loop_over_a_million_ints", [&] {
      for (unsigned i = 0; i < kCount; ++i) values[i] += i;
    });
    for (unsigned i = 0; i < kCount; ++i) values[i] += 1;
    std::vector<unsigned> result(kCount);
    OK(cuMemcpyDtoH(result.data(), buffer.at, kCount * sizeof(int)));
    std::size_t wrong = 0;
    for (unsigned i = 0; i < kCount; ++i)
      wrong += values[i] != round + i + 1 || result[i] != values[i] ? 1 : 0;
    CHECK_EQ(wrong, 0);
  }
  OK(cuStreamDestroy(stream));
}

CASE(keeps_faulting) {
  const Buffer buffer(4);
  const auto store = [&](int count) {
    for (int i = 0; i < count; ++i) *cpu<int>(buffer.at) = i;
  };
  *cpu<int>(buffer.at) = 1;
  timed("us_thousand_single_stores", [&] { store(1000); });
  CHECK(downloaded(buffer.at, 4) == (Bytes{999 % 256, 999 / 256, 0, 0}));
}

// A capture forbids the copy that would send the stores, so they must be sent before it begins.
CASE(loop_before_capture) {
  Buffer buffer(4 * kHostPage);
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  for (std::size_t i = 0; i < 3 * kHostPage; ++i) cpu(buffer.at)[i] = buffer.expected[i] = 1;
  begin_capture(stream);
  OK(cuMemsetD8Async(buffer.at, 2, 1, stream));
  OK(cuGraphLaunch(instantiate(end_capture(stream)), stream));
  buffer.expected[0] = 2;
  CHECK(buffer.is_as_expected());
  OK(cuStreamDestroy(stream));
}

// While pages are open, bytes that reach the device by another way must survive, whether the CPU changes few
// others or many.
CASE(only_changes_are_sent) {
  for (const std::size_t stride : {kHostPage / 4, std::size_t{4}}) {
    Buffer buffer(3 * kHostPage);
    const std::size_t page = kHostPage - buffer.at % kHostPage;
    for (int i = 0; i < 300; ++i) CHECK_EQ(cpu(buffer.at)[page], buffer.expected[page]);
    for (std::size_t i = page; i < page + kHostPage; i += stride) cpu(buffer.at)[i] = ++buffer.expected[i];
    const std::uint8_t other = ++buffer.expected[page + 2];
    OK(reinterpret_cast<decltype(&cuMemcpyHtoD)>(unwrapped("cuMemcpyHtoD_v2"))(buffer.at + page + 2, &other,
                                                                               1));
    CHECK(buffer.is_as_expected());
  }
}

// With two addresses for the same bytes, no page may stay open.
CASE(loop_over_alias) {
  constexpr std::size_t kBlock = 2 * kMiB;
  const Address at = reserve_blocks(2);
  const CUmemGenericAllocationHandle handle = create_handle(kBlock);
  OK(cuMemMap(at, kBlock, 0, handle, 0));
  OK(cuMemMap(at + kBlock, kBlock, 0, handle, 0));
  OK(set_access(at, 2 * kBlock, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  for (int i = 0; i < 300; ++i) {
    *cpu<int>(at) = i;
    CHECK_EQ(*cpu<int>(at + kBlock), i);
  }
  OK(cuMemUnmap(at, 2 * kBlock));
  release_handle(handle);
}

}  // namespace memguard::test
