// Accesses that memguard explains but does not complete. Most catch the fault, so that they can share a
// process.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>

#include "tests/frontends/cpu_access/buffer.h"

namespace memguard::test {
namespace {

thread_local sigjmp_buf t_escape;

// Make it before the memory: a handler that is set later gets the fault first, and then nothing is explained.
class Catcher {
 public:
  Catcher() = default;
  Catcher(const Catcher&) = delete;
  Catcher& operator=(const Catcher&) = delete;
  ~Catcher() { signal(SIGSEGV, before_); }

 private:
  sighandler_t before_ = signal(SIGSEGV, [](int) { siglongjmp(t_escape, 1); });
};

template <class Work>
bool faults(Work work) {
  if (sigsetjmp(t_escape, 1) != 0) return true;
  work();
  return false;
}

bool load_faults(Address at) {
  return faults([&] { note("loaded", *cpu(at)); });
}
bool store_faults(Address at) {
  return faults([&] { *cpu(at) = 1; });
}

}  // namespace

CASE(past_the_end) {
  const Catcher catcher;
  const Buffer buffer(24);
  CHECK(store_faults(buffer.at + 24));
  CHECK(buffer.is_as_expected());
}

// By then the earlier pages stay open, but the last must not.
CASE(loop_past_the_end) {
  const Catcher catcher;
  Buffer buffer(3 * kHostPage + 24);
  CHECK(faults([&] {
    for (std::size_t i = 0; i < 3 * kHostPage + 32; i += 8) *cpu<std::uint64_t>(buffer.at + i) = 0;
  }));
  buffer.expected.assign(buffer.expected.size(), 0);
  CHECK(buffer.is_as_expected());
}

CASE(memcpy_past_the_end) {
  const Catcher catcher;
  const Buffer buffer(36);
  Bytes host(144);
  CHECK(faults([&] { std::memcpy(host.data(), cpu(buffer.at), host.size()); }));
}

CASE(freed_beside_live) {
  const Catcher catcher;
  const Buffer before(24);
  const Address at = allocate_device(24);
  const Buffer after(24);
  free_device(at);
  CHECK(load_faults(at));
}

CASE(never_mapped) {
  const Catcher catcher;
  CHECK(load_faults(reserve_blocks(1) + 8));
}

CASE(unmapped) {
  const Catcher catcher;
  const Address at = reserve_blocks(1);
  map_block(at);
  unmap_block(at);
  CHECK(store_faults(at));
}

CASE(read_only) {
  const Catcher catcher;
  const Address at = reserve_blocks(1);
  map_block(at);
  OK(cuMemsetD8(at, 7, 1));
  OK(cuCtxSynchronize());
  OK(set_access(at, 2 * kMiB, CU_MEM_ACCESS_FLAGS_PROT_READ));
  CHECK(store_faults(at));
  CHECK(downloaded(at, 1) == Bytes{7});
  unmap_block(at);
}

// The handler must find the thread as it would be without memguard: with its own mask and return address.
CASE(memcpy_into_hole) {
  const Catcher catcher;
  const Address at = reserve_blocks(2);
  map_block(at);
  const Bytes host = patterned(kHostPage * 4);
  CHECK(faults([&] { std::memcpy(cpu(at + 2 * kMiB - kHostPage), host.data(), host.size()); }));
  *cpu(at) = 42;
  CHECK(downloaded_unseen(at, 1) == Bytes{42});
  unmap_block(at);
}

CASE(in_callback) {
  const Catcher catcher;
  static bool faulted = false;
  const Buffer buffer(8);
  const auto callback = [](void* at) {
    sigset_t none{};
    pthread_sigmask(SIG_SETMASK, &none, nullptr);  // a driver's threads may block every signal
    faulted = store_faults(reinterpret_cast<Address>(at));
  };
  OK(cuLaunchHostFunc(nullptr, callback, cpu(buffer.at)));
  OK(cuCtxSynchronize());
  CHECK(faulted && buffer.is_as_expected());
}

CASE(in_forked_child) {
  const Buffer buffer(8);
  const pid_t child = fork();
  if (child == 0) _exit(*cpu(buffer.at));
  int status = 0;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

CASE(in_capture) {
  const Catcher catcher;
  const Buffer buffer(8);
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  begin_capture(stream);
  CHECK(load_faults(buffer.at));
  CUgraph graph = nullptr;
  note("end_capture", cuStreamEndCapture(stream, &graph));
}

// The rest end the process.

CASE(dies_on_freed) {
  const Address at = allocate_device(8 * kMiB);
  free_device(at);
  *cpu(at) = 1;
}

CASE(dies_in_driver) {
  const Buffer buffer(8);
  note("result", cuMemGetInfo(cpu<std::size_t>(buffer.at), cpu<std::size_t>(buffer.at)));
}

CASE(dies_in_later_handler) {
  const Buffer buffer(8);
  signal(SIGSEGV, [](int number) {
    signal(number, SIG_DFL);
    raise(number);
  });
  *cpu(buffer.at) = 1;
}

// With a crash reporter, which prints and then dies of the same signal.
CASE(dies_of_short_buffer) {
  const Buffer buffer(kMiB);
  auto* host = static_cast<char*>(mmap(nullptr, kMiB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  OK(mprotect(host + kMiB / 2, kMiB / 2, PROT_NONE));
  signal(SIGSEGV, [](int number) {
    note("reported", 1);
    signal(number, SIG_DFL);
    raise(number);
  });
  note("result", cuMemcpyHtoD(buffer.at, host, kMiB));
}

}  // namespace memguard::test
