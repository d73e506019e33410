#include "interpose/util/fork_gate.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <ctime>

#include "interpose/util/errno_keeper.h"

namespace memguard {
namespace {

constinit std::atomic<int> g_gates{0};
constinit std::atomic<int> g_forks{0};
constinit pthread_once_t g_once = PTHREAD_ONCE_INIT;

// Not a lock: either side may hold a lock of the program's that the other wants, so both give way after about
// a second. The bare system call is no cancellation point.
void wait_until_none(const std::atomic<int>& count) {
  const ErrnoKeeper errno_keeper;
  const timespec pause{.tv_nsec = 100'000};
  for (int attempt = 0; attempt < 10'000 && count > 0; ++attempt) syscall(SYS_nanosleep, &pause, nullptr);
}

void watch_forks() {
  pthread_atfork(
      [] {
        ++g_forks;
        wait_until_none(g_gates);
      },
      [] { --g_forks; },
      [] {
        g_forks = 0;
        g_gates = 0;
      });
}

}  // namespace

ForkGate::ForkGate() {
  pthread_once(&g_once, watch_forks);
  // A second fork may begin while this waits for the first.
  ++g_gates;
  for (int attempt = 0; g_forks > 0 && attempt < 3; ++attempt) {
    --g_gates;
    wait_until_none(g_forks);
    ++g_gates;
  }
}

ForkGate::~ForkGate() { --g_gates; }

}  // namespace memguard
