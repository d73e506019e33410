// What a program can see of its own signals. These print the same with and without memguard.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>

#include "tests/frontends/cpu_access/buffer.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // sigset and sigignore

namespace memguard::test {
namespace {

using Disposition = struct sigaction;

sigjmp_buf g_escape;
Disposition g_replaced;
char* g_page = nullptr;
int g_calls = 0;

// What the last handler found.
struct {
  int code = 0;
  bool at_page = false;
  bool on_alternate_stack = false;
  unsigned long mask = 0;
} g_seen;

void close_page() {
  if (g_page == nullptr)
    g_page = static_cast<char*>(mmap(nullptr, kHostPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(g_page, kHostPage, PROT_NONE);
}

void open_page(int) {
  ++g_calls;
  mprotect(g_page, kHostPage, PROT_READ | PROT_WRITE);
}

void observe(int number, siginfo_t* info, void*) {
  sigset_t mask{};
  stack_t stack{};
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  sigaltstack(nullptr, &stack);
  g_seen = {info->si_code, info->si_addr == g_page, stack.ss_flags == SS_ONSTACK, mask.__val[0]};
  open_page(number);
}

void chain(int number, siginfo_t* info, void* context) {
  g_calls += 100;
  g_replaced.sa_sigaction(number, info, context);
}

void install(int number, void (*handler)(int, siginfo_t*, void*), unsigned flags,
             Disposition* old = nullptr) {
  Disposition action{};
  action.sa_sigaction = handler;
  action.sa_flags = static_cast<int>(flags | SA_SIGINFO);
  sigaddset(&action.sa_mask, SIGUSR2);
  sigaddset(&action.sa_mask, SIGKILL);  // which the kernel drops
  OK(sigaction(number, &action, old));
}

void note_state(const std::string& key, int number) {
  Disposition now{};
  OK(sigaction(number, nullptr, &now));
  const char* handler = now.sa_sigaction == observe   ? "observe"
                        : now.sa_handler == open_page ? "open_page"
                        : now.sa_handler == SIG_DFL   ? "default"
                        : now.sa_handler == SIG_IGN   ? "ignore"
                                                      : "other";
  std::string text = handler;
  for (const long value : {long{now.sa_flags}, static_cast<long>(now.sa_mask.__val[0]), long{g_calls},
                           long{g_seen.code}, static_cast<long>(g_seen.at_page),
                           static_cast<long>(g_seen.on_alternate_stack), static_cast<long>(g_seen.mask)})
    text += ' ' + std::to_string(value);
  note((key + '_' + std::to_string(number)).c_str(), text.c_str());
}

void fault() {
  close_page();
  *g_page = 1;
}

// Under memguard, this also makes it take SIGTRAP.
void touch_device() {
  Buffer buffer(8);
  if (std::getenv("LD_PRELOAD") != nullptr) cpu(buffer.at)[0] = buffer.expected[0] = 77;
  CHECK(buffer.is_as_expected());
}

// 8 KiB, with a closed page below.
void use_small_alternate_stack() {
  auto* pages =
      static_cast<char*>(mmap(nullptr, 3 * kHostPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  OK(mprotect(pages + kHostPage, 2 * kHostPage, PROT_READ | PROT_WRITE));
  const stack_t stack{pages + kHostPage, 0, 2 * kHostPage};
  if (sigaltstack(&stack, nullptr) == 0) return;
  // The kernel asks for more on processors with very large registers.
  static std::vector<char> larger(4 * kHostPage);
  const stack_t least{larger.data(), 0, larger.size()};
  OK(sigaltstack(&least, nullptr));
}

void restore_defaults() {
  signal(SIGSEGV, SIG_DFL);
  signal(SIGTRAP, SIG_DFL);
}

int descend(int depth) { return depth < 0 ? 0 : descend(depth + 1) + 1; }  // NOLINT(misc-no-recursion)

template <class Work>
void note_end_of_child(const char* key, Work work) {
  const pid_t child = fork();
  if (child == 0) work(), _exit(0);
  int status = 0;
  CHECK_EQ(waitpid(child, &status, 0), child);
  note(key, WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status));
}

}  // namespace

// It must be the first case of its process.
CASE(handler_before) {
  note_state("untouched", SIGTRAP);
  install(SIGSEGV, observe, SA_RESTART);
  touch_device();
  note_state("untouched_after", SIGTRAP);
  fault();
  note_state("kept", SIGSEGV);
  restore_defaults();
}

// ucx 4756.
CASE(handler_after) {
  touch_device();
  install(SIGSEGV, observe, 0);
  g_calls = 0;
  touch_device();
  CHECK_EQ(g_calls, 0);
  fault();
  CHECK_EQ(g_calls, 1);
  note_state("after", SIGSEGV);
  restore_defaults();
}

// The program asks whether the CPU can reach a pointer. Every answer must be no.
CASE(probe_by_jump) {
  const Buffer buffer(8);
  const Address hole = reserve_blocks(1);
  static int refused = 0;
  for (const Address at : {buffer.at, buffer.at, buffer.at + 8, hole}) {
    sysv_signal(SIGSEGV, [](int) { siglongjmp(g_escape, ++refused); });
    if (sigsetjmp(g_escape, 1) == 0) note("loaded", *cpu<volatile char>(at));
  }
  CHECK_EQ(refused, 4);
  restore_defaults();
}

#if defined(__x86_64__)
// A JVM's SafeFetch sends the thread on behind the load.
CASE(probe_by_context) {
  const Buffer buffer(8);
  install(
      SIGSEGV,
      [](int, siginfo_t*, void* context) {
        static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP] += 2;
      },
      0);
  for (int round = 0; round < 3; ++round) {
    int value = -1;
    asm volatile("movl (%%rdx), %%eax" : "+a"(value) : "d"(buffer.at));  // 2 bytes long
    CHECK_EQ(value, -1);
  }
  restore_defaults();
}
#endif

// A handler that only returns has no use for the fault. Without memguard it would be called for ever.
CASE(later_handler_declines) {
  Buffer buffer(8);
  g_calls = 0;
  signal(SIGSEGV, [](int) { CHECK(++g_calls < 10); });
  for (const int value : {5, 6}) *cpu<volatile std::uint8_t>(buffer.at) = buffer.expected[0] = value;
  CHECK_EQ(g_calls, 2);
  CHECK(buffer.is_as_expected());
}

CASE(flags) {
  use_small_alternate_stack();
  for (const int number : {SIGSEGV, SIGTRAP}) {
    for (const unsigned flags : {0U, unsigned{SA_ONSTACK}, unsigned{SA_NODEFER}, unsigned{SA_RESETHAND},
                                 unsigned{SA_ONSTACK | SA_NODEFER | SA_RESETHAND | SA_RESTART}}) {
      install(number, observe, flags);
      touch_device();
      note_state("set_" + std::to_string(flags), number);
      number == SIGSEGV ? fault() : void(raise(number));
      note_state("run_" + std::to_string(flags), number);
    }
  }
  restore_defaults();
}

CASE(other_setters) {
  touch_device();
  for (const int number : {SIGSEGV, SIGTRAP}) {
    CHECK(signal(number, open_page) == SIG_DFL);
    note_state("signal", number);
    CHECK(sysv_signal(number, SIG_IGN) == open_page);
    note_state("sysv", number);
    CHECK(sigset(number, SIG_HOLD) == SIG_IGN);
    CHECK(sigset(number, open_page) == SIG_HOLD);
    note_state("sigset", number);
    touch_device();
    OK(kill(getpid(), number));
    OK(sigignore(number));
    OK(raise(number));
    note_state("ignored", number);
    CHECK(signal(number, SIG_ERR) == SIG_ERR);
  }
  restore_defaults();
}

CASE(chained) {
  touch_device();
  install(SIGSEGV, observe, 0);
  install(SIGSEGV, chain, 0, &g_replaced);
  g_calls = 0;
  fault();
  CHECK_EQ(g_calls, 101);
  OK(sigaction(SIGSEGV, &g_replaced, nullptr));
  fault();
  note_state("unchained", SIGSEGV);
  restore_defaults();
}

CASE(stack_overflow) {
  touch_device();
  install(
      SIGSEGV, [](int, siginfo_t*, void*) { siglongjmp(g_escape, 1); }, SA_ONSTACK);
  std::thread([] {
    use_small_alternate_stack();
    note("overflow_caught", sigsetjmp(g_escape, 1) != 0 ? 1 : descend(0));
  }).join();
  touch_device();
  restore_defaults();
}

CASE(deaths) {
  touch_device();
  note_end_of_child("fault", fault);
  note_end_of_child("sent", [] { raise(SIGSEGV); });
  note_end_of_child("trap", [] { raise(SIGTRAP); });
  note_end_of_child("ignored_fault", [] {
    signal(SIGSEGV, SIG_IGN);
    fault();
  });
  note_end_of_child("second_fault", [] {
    install(SIGSEGV, observe, SA_RESETHAND);
    fault();
    fault();
  });
  note_end_of_child("survivor", [] {
    signal(SIGSEGV, open_page);
    fault();
  });
}

// Python's subprocess module resets every handler in a vfork child, which shares its parent's memory.
CASE(vfork_child) {
  touch_device();
  install(SIGSEGV, observe, 0);
  const pid_t child = vfork();  // NOLINT(*vfork)
  if (child == 0) {
    signal(SIGSEGV, SIG_DFL);  // NOLINT(*vfork*,*Vfork)
    _exit(0);
  }
  CHECK_EQ(waitpid(child, nullptr, 0), child);
  fault();
  note_state("parent", SIGSEGV);
  restore_defaults();
}

// A program may fill a host buffer on demand, even while the driver reads it.
CASE(handled_inside_copy) {
  const Buffer buffer(kHostPage);
  install(SIGSEGV, observe, 0);
  close_page();
  OK(cuMemcpyHtoD(buffer.at, g_page, kHostPage));
  CHECK_EQ(downloaded(buffer.at, 2)[1], 0);
  restore_defaults();
}

// What the kernel knows, which the wrappers cannot hide.
CASE(caught_signals) {
  const auto caught = [] {
    unsigned long long mask = 0;
    FILE* status = std::fopen("/proc/self/status", "r");
    for (std::string line(256, '\0'); std::fgets(line.data(), 256, status) != nullptr;) {
      if (line.starts_with("SigCgt:")) mask = std::strtoull(&line[7], nullptr, 16);
    }
    std::fclose(status);
    return static_cast<long long>(mask >> (SIGSEGV - 1) & 1);
  };
  void* pinned = nullptr;
  OK(cuMemAllocHost(&pinned, 64));
  note("caught_before", caught());
  const Buffer buffer(8);
  note("caught_after", caught());
}

}  // namespace memguard::test
