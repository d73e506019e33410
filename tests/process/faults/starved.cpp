// faults_starved once|onwards|large [STRIDE]: for N = 1, 2, ... a child makes right and wrong calls, and the
// Nth request for memory by memguard, or by the C library for it, fails. With `onwards`, all later ones fail
// too. With `large`, one child is refused whatever is over 16 MiB.
//
// It prints the Ns whose child did not come through, and marks each child's part of stderr.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/process/guest/calls.h"

extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
}

namespace memguard::test {
namespace {

// Only the driver uses the shared C++ runtime. libdw cannot bear failure, and is not called when memory is
// short.
constexpr std::array kSpared = {"libcuda.so", "libstdc++", "libdw"};
std::array<std::pair<ElfW(Addr), ElfW(Addr)>, kSpared.size()> g_spared{};
size_t g_largest = SIZE_MAX;
long g_fail_at = 0;
bool g_onwards = false;
long* g_requests = nullptr;  // shared with the parent

int find_spared(dl_phdr_info* module, size_t, void*) {
  for (size_t library = 0; library < kSpared.size(); ++library) {
    for (int i = 0; i < module->dlpi_phnum && std::strstr(module->dlpi_name, kSpared[library]) != nullptr;
         ++i) {
      const ElfW(Phdr)& segment = module->dlpi_phdr[i];
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0)
        g_spared[library] = {module->dlpi_addr + segment.p_vaddr, segment.p_memsz};
    }
  }
  return 0;
}

bool fails(const void* caller, size_t size) {
  if (g_fail_at == 0) return false;
  for (const auto& code : g_spared) {
    if (reinterpret_cast<ElfW(Addr)>(caller) - code.first < code.second) return false;
  }
  const long number = g_largest == SIZE_MAX ? ++*g_requests : 0;
  if (size <= g_largest && (g_onwards ? number < g_fail_at : number != g_fail_at)) return false;
  errno = ENOMEM;
  return true;
}

// A correct call must work. A faulty one gets its repair, or else what the driver alone would give.
void make_calls() {
  MUST(dlsym(RTLD_DEFAULT, "cuMemcpy2D_v2") != nullptr);
  enter_context();
  round_trip();
  const CUdeviceptr grid = sparse_grid();
  const int column = download_column(grid);
  MUST(column == 0 || column == CUDA_ERROR_INVALID_VALUE);
  CUdeviceptr buffer = 0;
  for (int i = 0; i < 200; ++i) MUST_WORK(cuMemsetD8(buffer = small_buffer(), 1, 256));
  MUST_WORK(cuMemcpyDtoD(buffer + 1, buffer, 200));
  MUST_WORK(cuMemFree(buffer));
  MUST(cuMemFree(buffer) == CUDA_ERROR_INVALID_VALUE);
  MUST_WORK(cuMemUnmap(grid, kBlock));
  round_trip();
}

}  // namespace
}  // namespace memguard::test

#define UNLESS_IT_FAILS(failure, request) \
  (memguard::test::fails(__builtin_return_address(0), size) ? (failure) : (request))
extern "C" {
void* malloc(size_t size) noexcept { return UNLESS_IT_FAILS(nullptr, __libc_malloc(size)); }
void* calloc(size_t count, size_t size) noexcept {
  return UNLESS_IT_FAILS(nullptr, __libc_calloc(count, size));
}
void* realloc(void* old, size_t size) noexcept { return UNLESS_IT_FAILS(nullptr, __libc_realloc(old, size)); }
void* aligned_alloc(size_t unit, size_t size) noexcept {
  return UNLESS_IT_FAILS(nullptr, __libc_memalign(unit, size));
}
void* mmap(void* at, size_t size, int rights, int flags, int fd, off_t offset) noexcept {
  return UNLESS_IT_FAILS(MAP_FAILED,
                         reinterpret_cast<void*>(syscall(SYS_mmap, at, size, rights, flags, fd, offset)));
}
}

int main(int argc, char** argv) {
  using namespace memguard::test;
  MUST(argc >= 2);
  g_onwards = std::strcmp(argv[1], "onwards") == 0;
  if (std::strcmp(argv[1], "large") == 0) g_largest = 16 << 20;
  dl_iterate_phdr(find_spared, nullptr);
  g_requests =
      static_cast<long*>(mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const long stride = argc > 2 ? std::atol(argv[2]) : 1;
  // A process starts with some hundred requests, and each of those is tried.
  for (long n = 1;; n += n < 200 ? 1 : stride) {
    *g_requests = 0;
    dprintf(STDERR_FILENO, "== %ld\n", n);
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      g_fail_at = n;
      make_calls();
      std::exit(0);
    }
    int status = 0;
    MUST(waitpid(child, &status, 0) == child);
    if (status != 0) dprintf(STDOUT_FILENO, "request %ld: wait status %d\n", n, status);
    if (*g_requests < n) {
      say("requests", *g_requests);
      return 0;
    }
  }
}
