// A stack store of its own behind C functions, so that Python can ask for sites too.
#include <ctime>
#include <thread>

#include "analysis/core/text/text.h"
#include "interpose/stacks/stack_store.h"

namespace memguard {
namespace {

struct Probe {
  Table table{{}, TablePlace::in_process, [](const std::string&) {}};
  StackStore store{table, [](const std::string&) {}};
};
Probe& g_probe = *new Probe;

StackCache& cache() {
  thread_local StackCache* const cache = [] {
    auto* made = new StackCache;
    made->begin_thread(own_stack());
    made->takes_sites = true;
    return made;
  }();
  return *cache;
}

int64_t nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

extern "C" {

StackId probe_site(uint64_t hint) { return g_probe.store.site(cache(), hint); }

// From a thread that has run no Python.
StackId probe_site_of_new_thread() {
  StackId id = kNoStack;
  std::thread([&] { id = probe_site(0); }).join();
  return id;
}

// A line for each frame: "function file:line" in Python, and otherwise the module's file name.
const char* probe_text(StackId id) {
  thread_local std::string text;
  text.clear();
  for (const Frame& frame : g_probe.store.unresolved(id)) {
    append(text,
           is_python(frame) ? concat(frame.function, ' ', place_text(frame, true)) : file_name(frame.module),
           '\n');
  }
  return text.c_str();
}

// Nanoseconds for one site, or for reading the clock alone.
int64_t probe_time(bool takes_site, uint64_t hint) {
  StackCache& own = cache();
  const int64_t start = nanoseconds();
  if (takes_site) g_probe.store.site(own, hint);
  return nanoseconds() - start;
}

// Nanoseconds for memguard_block_made or memguard_block_ended, or with null for reading the clock alone.
int64_t probe_block_time(void (*call)(const void*, size_t, void*), const void* block) {
  const int64_t start = nanoseconds();
  if (call != nullptr) call(block, 500, nullptr);
  return nanoseconds() - start;
}

}  // extern "C"

}  // namespace memguard
