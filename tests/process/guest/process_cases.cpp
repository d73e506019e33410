// What a process may do around its GPU calls: fork, exec, exit, and play with its descriptors.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "tests/process/guest/calls.h"
#include "tests/support/case_frame.h"

namespace memguard::test {
namespace {

constexpr const char* kSelf = "/proc/self/exe";
const char* const kColumnArguments[] = {"guest_process", "column", nullptr};
char* const* column_arguments() { return const_cast<char* const*>(kColumnArguments); }

int status_of(pid_t child) {
  int status = 0;
  MUST(waitpid(child, &status, 0) == child);
  return status;
}

std::atomic<long> g_rounds{0};

// Threads that never end. They allocate, copy, repair, and report from old and new sites.
void start_busy_threads() {
  for (int i = 0; i < 4; ++i) {
    std::thread([] {
      enter_context();
      const CUdeviceptr grid = sparse_grid();
      const CUdeviceptr buffer = small_buffer();
      for (;;) {
        round_trip();
        MUST_WORK(download_column(grid));
        for (int repeat = 0; repeat < 8; ++repeat) overrun_from_site(buffer, g_rounds % 64);
        ++g_rounds;
      }
    }).detach();
  }
  while (g_rounds < 8) usleep(100);
}

CASE(column) { say("column", column_from_scratch()); }

CASE(fork_before_first_call) {
  const pid_t child = fork();
  say(child == 0 ? "child" : "parent", column_from_scratch());
  if (child == 0) std::exit(0);
  CHECK_EQ(status_of(child), 0);
}

// No driver works in the child. But it must answer, and so must the loader, whose lock a thread may have
// held.
CASE(fork_while_busy) {
  start_busy_threads();
  int hung = 0;
  for (int i = 0; i < 300 && hung == 0; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(10);
      CUdeviceptr buffer = 0;
      MUST(cuMemAlloc(&buffer, 1) == CUDA_ERROR_NOT_INITIALIZED);
      MUST(dlopen("libresolv.so.2", RTLD_NOW) != nullptr);
      std::exit(0);
    }
    hung += status_of(child) != 0 ? 1 : 0;
  }
  say("failed_children", hung);
}

CASE(vfork_and_spawn) {
  enter_context();
  const CUdeviceptr grid = sparse_grid();
  MUST_WORK(download_column(grid));
  pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) {
    execv(kSelf, column_arguments());
    _exit(127);
  }
  CHECK_EQ(status_of(child), 0);
  child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) {
    execv("/no/such/program", column_arguments());
    _exit(127);
  }
  CHECK_EQ(WEXITSTATUS(status_of(child)), 127);
  OK(posix_spawn(&child, kSelf, nullptr, nullptr, column_arguments(), environ));
  CHECK_EQ(status_of(child), 0);
  say("afterwards", download_column(grid));
}

CASE(exec) {
  say("before", column_from_scratch());
  execv(kSelf, column_arguments());
}

CASE(exit_while_busy) {
  start_busy_threads();
  usleep(getpid() % 16 * 500);
  std::exit(0);
}

// Many programs answer SIGINT so, though it is not safe. Here the handler runs while a finding is being
// printed.
CASE(exit_from_a_handler) {
  enter_context();
  const CUdeviceptr buffer = small_buffer();
  int ends[2];
  OK(pipe(ends));
  fcntl(ends[1], F_SETPIPE_SZ, 4096);
  // A full pipe holds the writer up until the signal comes.
  say("pid", getpid());
  signal(SIGALRM, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler)
  dup2(ends[1], STDERR_FILENO);
  ualarm(500'000, 0);
  for (unsigned site = 0;; ++site) overrun_from_site(buffer, site);
}

void close_from(int first) {
  for (int fd = first; fd < 1024; ++fd) close(fd);
}

off_t size_of(int fd) {
  struct stat status {};
  MUST_WORK(fstat(fd, &status));
  return status.st_size;
}

// Enough live ranges to make the table grow.
void fill_table() {
  for (int i = 0; i < 3000; ++i) small_buffer();
}

CASE(reuse_descriptors) {
  MUST_WORK(column_from_scratch());
  close_from(3);
  for (int fd = 3; fd < 40; ++fd) CHECK_EQ(open("data", O_RDWR | O_CREAT, 0600), fd);
  fill_table();
  say("column", download_column(sparse_grid()));
  say("data_size", size_of(3));
  for (int fd = 3; fd < 40; ++fd) CHECK_EQ(size_of(fd), 0);
  say("next_descriptor", open("data", O_RDONLY));
}

// The program's data file happens to get the number 2.
CASE(reuse_stderr) {
  close(STDERR_FILENO);
  CHECK_EQ(open("data", O_RDWR | O_CREAT, 0600), STDERR_FILENO);
  say("column", column_from_scratch());
}

CASE(redirect_stderr) {
  dup2(open("data", O_RDWR | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
  say("column", column_from_scratch());
}

CASE(close_everything) {
  close_from(0);
  std::exit(column_from_scratch());
}

CASE(run_out_of_descriptors) {
  enter_context();
  const CUdeviceptr grid = sparse_grid();
  const rlimit limit{64, 64};
  OK(setrlimit(RLIMIT_NOFILE, &limit));
  while (open("/dev/null", O_RDONLY) >= 0) {
  }
  fill_table();
  say("without", download_column(grid));
  close_from(3);
  say("with", download_column(grid));
}

// The first call, allocations, a repair, a refusal, and a rejected free.
CASE(errno_is_kept) {
  constexpr int kMark = EDOM;
  const auto check = [](auto call) {
    errno = kMark;
    call();
    CHECK_EQ(errno, kMark);
  };
  CUdeviceptr grid = 0;
  check([] { CHECK(dlsym(RTLD_DEFAULT, "cuMemcpy") != nullptr); });
  check(enter_context);
  check([&] { grid = sparse_grid(); });
  check(fill_table);
  check(round_trip);
  check([&] { download_column(grid); });
  check([] { overrun(small_buffer()); });
  check([] { cuMemFree(small_buffer() + 1); });
  check([&] { cuMemcpyDtoH(reinterpret_cast<void*>(grid + kBlock), grid, 1); });
}

}  // namespace
}  // namespace memguard::test
