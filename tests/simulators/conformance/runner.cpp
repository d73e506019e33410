// Runs the checks in forked workers. A context costs half a second on hardware, so a worker goes on taking
// checks until one of them ends it.
#include <cuda.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <vector>

#include "tests/simulators/conformance/check.h"

namespace memguard::conformance {
namespace {

constexpr size_t kWorkers = 6;
constexpr unsigned kSecondsPerCheck = 60;
constexpr int kNoDriver = 3;

struct Skip {
  const char* reason;
};

/// What a worker is doing, in memory that the parent can read after a crash.
struct Progress {
  const Check* check;
  const char* step;
  int line;
  bool segfault_expected;
  char subject[120];
};

struct Shared {
  std::atomic<size_t> next;
  std::atomic<int> answers;
  std::atomic<int> mismatches;
  std::atomic<int> skipped;
  Progress workers[kWorkers];
};

Shared* shared = nullptr;
Progress* progress = nullptr;
bool verbose = false;

std::vector<const Check*>& checks() {
  static std::vector<const Check*> all;
  return all;
}

void judge(const Progress& at, const std::string& observed, const std::string& expected) {
  ++shared->answers;
  if (observed != expected) {
    ++shared->mismatches;
    dprintf(STDOUT_FILENO, "MISMATCH %s:%d [%s] %.70s: observed %s, expected %s\n", at.check->name, at.line,
            at.subject, at.step, observed.c_str(), expected.c_str());
  } else if (verbose) {
    dprintf(STDOUT_FILENO, "ok %s:%d [%s] %.70s: %s\n", at.check->name, at.line, at.subject, at.step,
            observed.c_str());
  }
}

void start_driver() {
  CUcontext context = nullptr;
  CUresult result = cuInit(0);
  if (result == CUDA_SUCCESS) result = cuDevicePrimaryCtxRetain(&context, 0);
  if (result == CUDA_SUCCESS) result = cuCtxSetCurrent(context);
  if (result == CUDA_SUCCESS) return;
  dprintf(STDERR_FILENO, "conformance: the driver gives no context on device 0 (error %d)\n", result);
  _exit(kNoDriver);
}

[[noreturn]] void work() {
  for (size_t index = 0; (index = shared->next++) < checks().size();) {
    const Check& check = *checks()[index];
    const bool first = progress->check == nullptr;
    *progress = {&check, "start"};
    alarm(kSecondsPerCheck);
    if (first) start_driver();
    try {
      check.run();
    } catch (const Skip& skipped) {
      ++shared->skipped;
      dprintf(STDOUT_FILENO, "skipped %s: %s\n", check.name, skipped.reason);
    }
    if (check.risk == Risk::kProcess) break;
    const CUresult health = cuCtxSynchronize();
    if (check.risk == Risk::kNone) EXPECT(health, 0);
    if (health != CUDA_SUCCESS) break;
  }
  _exit(0);
}

pid_t start_worker(Progress& slot) {
  slot = {};
  const pid_t child = fork();
  if (child < 0) {
    std::perror("conformance: fork");
    _exit(2);
  }
  if (child != 0) return child;
  progress = &slot;
  work();
}

/// False if there is no driver to check.
bool run_workers() {
  std::map<pid_t, Progress*> running;
  for (Progress& slot : shared->workers) running[start_worker(slot)] = &slot;
  bool has_driver = true;
  int status = 0;
  for (pid_t child = 0; (child = wait(&status)) > 0;) {
    Progress& slot = *running.at(child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == kNoDriver) {
      has_driver = false;
    } else if (status != 0 && slot.check != nullptr) {
      const bool segfault = WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV;
      judge(slot, segfault ? "SIGSEGV" : "wait status " + std::to_string(status),
            slot.segfault_expected ? "SIGSEGV" : "a return");
    }
    if (has_driver && shared->next < checks().size()) running[start_worker(slot)] = &slot;
  }
  return has_driver;
}

int run(std::vector<std::string> arguments) {
  const auto flag = [&](const char* name) { return std::erase(arguments, name) > 0; };
  if (flag("--importer")) return run_importer();
  verbose = flag("--verbose");
  const bool fatal = flag("--fatal");
  const bool list = flag("--list");
  for (const std::string& name : arguments) {
    if (std::any_of(checks().begin(), checks().end(),
                    [&](const Check* check) { return name == check->name; }))
      continue;
    std::fprintf(stderr,
                 "conformance: no check or option is called '%s'\nusage: conformance [--fatal] [--verbose] "
                 "[--list] [CHECK...]\n",
                 name.c_str());
    return 2;
  }
  std::erase_if(checks(), [&](const Check* check) {
    const bool named = arguments.empty() || std::count(arguments.begin(), arguments.end(), check->name) > 0;
    return !named || (check->risk == Risk::kContext && !fatal);
  });
  std::stable_sort(checks().begin(), checks().end(),
                   [](const Check* a, const Check* b) { return a->risk < b->risk; });
  if (list) {
    for (const Check* check : checks()) std::puts(check->name);
    return 0;
  }
  if (checks().empty()) {
    std::fputs("conformance: those checks make the GPU fault, and run only with --fatal\n", stderr);
    return 2;
  }
  shared =
      new (mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Shared{};
  if (!run_workers()) return 2;
  std::printf("%zu checks, %d skipped, %d answers, %d mismatches\n", checks().size(), shared->skipped.load(),
              shared->answers.load(), shared->mismatches.load());
  return shared->mismatches == 0 ? 0 : 1;
}

}  // namespace

Check::Check(const char* title, Risk danger, void (*function)()) : name(title), risk(danger), run(function) {
  checks().push_back(this);
}

void about(const std::string& subject) {
  std::snprintf(progress->subject, sizeof progress->subject, "%s", subject.c_str());
}

void begin_step(int line, const char* text) {
  progress->line = line;
  progress->step = text;
}

void compare(const std::string& observed, const std::string& expected) {
  judge(*progress, observed, expected);
}
void compare(long long observed, long long expected) {
  compare(std::to_string(observed), std::to_string(expected));
}

void expect_segfault(bool expected) {
  progress->segfault_expected = expected;
  // A core dump of a process with a GPU context takes seconds.
  prctl(PR_SET_DUMPABLE, expected ? 0 : 1);
}

void skip(const char* reason) { throw Skip{reason}; }

}  // namespace memguard::conformance

int main(int argc, char** argv) { return memguard::conformance::run({argv + 1, argv + argc}); }
