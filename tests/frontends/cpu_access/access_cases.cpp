// Single accesses that memguard completes. Each case checks its own bytes, and dies without memguard.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <memory>
#include <string>
#include <thread>

#include "tests/frontends/cpu_access/buffer.h"

namespace memguard::test {
namespace {

bool g_forbid_pwrite = false;

// Two allocations in one page, the second after the first.
struct Neighbours {
  explicit Neighbours(std::size_t size) {
    do {
      all.push_back(std::make_unique<Buffer>(size, all.size()));
      CHECK(all.size() < 64);
    } while (all.size() < 2 || first().at / kHostPage != second().at / kHostPage || second().at < first().at);
  }
  Buffer& first() { return *all[all.size() - 2]; }
  Buffer& second() { return *all.back(); }
  std::vector<std::unique_ptr<Buffer>> all;
};

bool is_closed(Address address) {
  std::array<int, 2> ends{};
  OK(pipe(ends.data()));
  const bool closed = write(ends[1], cpu(address), 1) < 0 && errno == EFAULT;
  close(ends[0]);
  close(ends[1]);
  return closed;
}

template <class Work>
void in_threads(int count, Work work) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

// The threads have no context. Each counts in an element of its own, and all in a shared one.
template <std::size_t kSize>
void count_in_threads() {
  constexpr int kThreads = 8;
  constexpr int kRounds = 300;
  Buffer buffer(kSize);
  const Address page = buffer.at + (kSize > kHostPage ? -buffer.at % kHostPage : 0);
  OK(cuMemsetD32(page, 0, kThreads + 1));
  auto* counts = cpu<int>(page);
  const std::size_t last = std::min(kSize, kHostPage) - 1;
  std::atomic<int> torn = 0;
  in_threads(kThreads, [&](int self) {
    for (int round = 0; round < kRounds; ++round) {
      counts[self] = counts[self] + 1;
      __atomic_fetch_add(&counts[kThreads], 1, __ATOMIC_SEQ_CST);
      torn += cpu(page)[last] != buffer.expected[page - buffer.at + last] ? 1 : 0;
    }
  });
  CHECK_EQ(torn.load(), 0);
  std::array<int, kThreads + 1> totals{};
  OK(cuMemcpyDtoH(totals.data(), page, sizeof totals));
  for (int i = 0; i < kThreads; ++i) CHECK_EQ(totals[i], kRounds);
  CHECK_EQ(totals[kThreads], kThreads * kRounds);
}

}  // namespace

void* unwrapped(const char* symbol) {
  using Lookup = void* (*)(void*, const char*);
  const auto lookup =
      reinterpret_cast<Lookup>(dlvsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym", "GLIBC_2.2.5"));
  CHECK(lookup != nullptr);
  void* function = lookup(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), symbol);
  Dl_info found{};
  CHECK(dladdr(function, &found) != 0 && std::strstr(found.dli_fname, "libcuda") != nullptr);
  return function;
}

CASE(one_load) {
  const Buffer buffer(24);
  note_unsigned("at_access", buffer.at + 5);
  errno = EDOM;
  CHECK_EQ(cpu(buffer.at)[5], buffer.expected[5]);
  CHECK_EQ(errno, EDOM);
  CHECK(is_closed(buffer.at));
}

CASE(one_store) {
  Neighbours pair(24);
  Buffer& buffer = pair.second();
  note_unsigned("at_access", buffer.at + 5);
  cpu(buffer.at)[5] = buffer.expected[5] = 200;
  CHECK(is_closed(buffer.at));
  CHECK(downloaded_unseen(buffer.at, 24) == buffer.expected);
  CHECK(pair.first().is_as_expected());
}

// TRIQS/nda 129.
CASE(small_memcpy) {
  Buffer buffer(36);
  volatile std::size_t size = 36;
  Bytes host(36);
  std::memcpy(host.data(), cpu(buffer.at), size);
  CHECK(host == buffer.expected);
  buffer.expected = patterned(36, 9);
  std::memcpy(cpu(buffer.at), buffer.expected.data(), size);
  CHECK(is_closed(buffer.at));
  CHECK(downloaded_unseen(buffer.at, 36) == buffer.expected);
}

// Each size takes another path through glibc, and none may be taken for an overrun.
CASE(memcpy_up_to_the_end) {
  constexpr std::size_t kSize = 9000;
  Buffer buffer(kSize);
  for (std::size_t size = 1; size < kSize - 8; size += 1 + size / 8) {
    Bytes host(size);
    std::memcpy(host.data(), cpu(buffer.at + kSize - size), size);
    CHECK(std::equal(host.rbegin(), host.rend(), buffer.expected.rbegin()));
    std::memmove(cpu(buffer.at + kSize - size), cpu(buffer.at + kSize - size - 5), size);
    std::memmove(&buffer.expected[kSize - size], &buffer.expected[kSize - size - 5], size);
    CHECK(buffer.is_as_expected());
  }
}

CASE(string_functions) {
  const Buffer buffer(300);
  const std::string text(299, 'x');
  OK(cuMemcpyHtoD(buffer.at, text.c_str(), 300));
  CHECK_EQ(std::strlen(cpu<char>(buffer.at)), 299);
  CHECK_EQ(std::strcmp(cpu<char>(buffer.at), text.c_str()), 0);
}

CASE(two_pages) {
  Buffer buffer(3 * kHostPage);
  const std::size_t offset = kHostPage - buffer.at % kHostPage + kHostPage - 3;
  using Unaligned = std::uint64_t __attribute__((aligned(1), may_alias));
  auto& mirror = *reinterpret_cast<Unaligned*>(&buffer.expected[offset]);
  CHECK_EQ(*reinterpret_cast<Unaligned*>(buffer.at + offset), mirror);
  *reinterpret_cast<Unaligned*>(buffer.at + offset) = mirror = 0x0102030405060708;
  CHECK(is_closed(buffer.at + offset) && is_closed(buffer.at + offset + 7));
  CHECK(buffer.is_as_expected());
}

#if defined(__x86_64__)
// Runs them on the device's bytes and on the host's, and compares the memory and the registers.
CASE(instructions) {
  Buffer buffer(5 * kHostPage);
  const auto exercise = [](void* at) {
    std::array<std::uint64_t, 2> results{};
    asm volatile(R"(
      addl $77, 8(%2)
      notq 16(%2)
      mov $5, %0
      lock xadd %0, 24(%2)
      movups 33(%2), %%xmm0
      paddb 64(%2), %%xmm0
      movups %%xmm0, 4090(%2)
      movntdq %%xmm0, 128(%2)
      sfence
      lea 1(%2), %%rsi
      lea 9000(%2), %%rdi
      mov $1100, %%ecx
      rep movsq
      lea 300(%2), %%rdi
      mov $0x1234, %%eax
      mov $2500, %%ecx
      rep stosw
      lea 6000(%2), %%rsi
      lea 6005(%2), %%rdi
      mov $500, %%ecx
      std
      rep movsb
      cld
      lea 300(%2), %%rsi
      lea 302(%2), %%rdi
      mov $9000, %%ecx
      repe cmpsb
      mov %%rcx, %1
    )"
                 : "=&r"(results[0]), "=&r"(results[1])
                 : "r"(at)
                 : "rax", "rcx", "rsi", "rdi", "xmm0", "memory", "cc");
    if (__builtin_cpu_supports("avx"))
      asm volatile("vmovdqu 7(%0), %%ymm0; vmovdqu %%ymm0, 8180(%0); vzeroupper"
                   :
                   : "r"(at)
                   : "xmm0", "memory");
    return results;
  };
  CHECK(exercise(cpu(buffer.at)) == exercise(buffer.expected.data()));
  CHECK(downloaded_unseen(buffer.at, buffer.expected.size()) == buffer.expected);
}
#endif

CASE(queued_work) {
  const Buffer buffer(64);
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  for (int value = 1; value <= 3; ++value) {
    OK(cuMemsetD8Async(buffer.at, value, 64, stream));
    CHECK_EQ(cpu(buffer.at)[63], value);
  }
  // The store comes after the fill, and must not be undone by it.
  OK(cuMemsetD8Async(buffer.at, 9, 64, stream));
  cpu(buffer.at)[0] = 3;
  OK(cuStreamSynchronize(stream));
  CHECK(downloaded(buffer.at, 2) == (Bytes{3, 9}));
  OK(cuStreamDestroy(stream));
}

CASE(every_kind) {
  CUdeviceptr pool = 0;
  CUdeviceptr pitched = 0;
  CUdeviceptr global = 0;
  std::size_t size = 0;
  OK(cuMemAllocAsync(&pool, 64, nullptr));
  OK(cuMemAllocPitch(&pitched, &size, 100, 3, 4));
  OK(cuModuleGetGlobal(&global, &size, load_module(), "table"));
  const Address mapped = reserve_blocks(1);
  map_block(mapped);
  for (const Address at : {Address{pool}, Address{pitched}, Address{global}, mapped}) {
    OK(cuMemsetD8(at, 5, 4));
    cpu(at)[1] = cpu(at)[2] + 1;
    CHECK(downloaded(at, 4) == (Bytes{5, 6, 5, 5}));
  }
  OK(set_access(mapped, 2 * kMiB, CU_MEM_ACCESS_FLAGS_PROT_READ));
  CHECK_EQ(cpu(mapped)[1], 6);
  unmap_block(mapped);
  OK(cuMemFree(pool));
  OK(cuMemFree(pitched));
}

// Once stored to, an allocation has data to lose, even if no byte changed. So this call is no longer taken
// for an upload with the wrong label.
CASE(same_value) {
  const Address at = allocate_device(64);
  const std::uint8_t value = cpu(at)[0];
  cpu(at)[0] = value;
  const Bytes host = patterned(64);
  CHECK_EQ(cuMemcpyDtoH(cpu(at), reinterpret_cast<CUdeviceptr>(host.data()), 64), CUDA_ERROR_INVALID_VALUE);
  free_device(at);
}

CASE(store_over_the_end) {
  Neighbours pair(22);
  Buffer& buffer = pair.first();
  cpu<std::uint32_t>(buffer.at)[5] = 0;
  buffer.expected[20] = buffer.expected[21] = 0;
  note_unsigned("at_stray", buffer.at + 22);
  CHECK(buffer.is_as_expected() && pair.second().is_as_expected());
}

CASE(memset_into_neighbour) {
  Neighbours pair(24);
  Buffer& buffer = pair.first();
  std::memset(cpu(buffer.at), 0, pair.second().at - buffer.at + 8);
  buffer.expected.assign(24, 0);
  note_unsigned("at_stray", buffer.at + 24);
  CHECK(buffer.is_as_expected() && pair.second().is_as_expected());
}

CASE(threads_in_small_allocation) { count_in_threads<256>(); }
CASE(threads_in_large_allocation) { count_in_threads<3 * kHostPage>(); }

// Half of the threads store with the CPU, and half copy, all to allocations in one page.
CASE(threads_beside_copies) {
  constexpr int kRounds = 200;
  std::vector<std::unique_ptr<Buffer>> buffers(4);
  for (auto& buffer : buffers) buffer = std::make_unique<Buffer>(64);
  CUcontext context = nullptr;
  OK(cuCtxGetCurrent(&context));
  std::atomic<int> wrong = 0;
  in_threads(4, [&](int self) {
    cuCtxSetCurrent(context);
    const Address at = buffers[self]->at;
    for (int round = 0; round < kRounds; ++round) {
      int seen = -1;
      if (self % 2 == 0) {
        *cpu<int>(at) = round;
        cuMemcpyDtoH(&seen, at, sizeof seen);
      } else {
        cuMemsetD32(at, round, 1);
        seen = *cpu<int>(at);
      }
      wrong += seen != round ? 1 : 0;
    }
  });
  CHECK_EQ(wrong.load(), 0);
}

CASE(trap_blocked) {
  Buffer buffer(8);
  sigset_t blocked{};
  sigset_t before{};
  sigset_t after{};
  sigaddset(&blocked, SIGTRAP);
  OK(pthread_sigmask(SIG_BLOCK, &blocked, &before));
  cpu(buffer.at)[0] = buffer.expected[0] = 99;
  // Nor may one that is waiting be let in.
  OK(raise(SIGTRAP));
  cpu(buffer.at)[1] = buffer.expected[1] = 98;
  int received = 0;
  OK(sigwait(&blocked, &received));
  OK(pthread_sigmask(SIG_SETMASK, &before, &after));
  CHECK(sigismember(&after, SIGTRAP) == 1 && sigismember(&after, SIGUSR1) == 0);
  CHECK(buffer.is_as_expected());
}

CASE(without_proc_mem) {
  g_forbid_pwrite = true;
  count_in_threads<256>();
  Buffer buffer(kMiB);
  std::memset(cpu(buffer.at), 3, kMiB);
  g_forbid_pwrite = false;
  buffer.expected.assign(kMiB, 3);
  CHECK(is_closed(buffer.at) && buffer.is_as_expected());
}

}  // namespace memguard::test

// Stands in for a kernel that forbids writes to /proc/self/mem.
extern "C" ssize_t forbiddable_pwrite(int file, const void* bytes, size_t size, off_t offset) asm("pwrite");
ssize_t forbiddable_pwrite(int file, const void* bytes, size_t size, off_t offset) {
  if (memguard::test::g_forbid_pwrite) {
    errno = EIO;
    return -1;
  }
  return syscall(SYS_pwrite64, file, bytes, size, offset);
}
