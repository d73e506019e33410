// How memguard starts in a process and in a thread, lets go in a forked child, and ends.
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <cstdlib>

#include "interpose/process/exit_summary.h"
#include "interpose/process/runtime.h"
#include "interpose/stacks/unwind.h"
#include "interpose/util/output.h"

namespace memguard {

constinit thread_local ThreadState* t_thread = nullptr;

namespace {

// For threads that are not guarded. It is made at its first use, and never destroyed.
ThreadState* bypass() {
  alignas(ThreadState) static constinit std::array<std::byte, sizeof(ThreadState)> place{};
  static ThreadState* const state = new (place.data()) ThreadState{.inside = true};
  return state;
}

constinit std::mutex g_start_mutex;
constinit bool g_tried = false;  // under g_start_mutex
constinit Runtime* g_inherited = nullptr;
constinit pthread_once_t g_once = PTHREAD_ONCE_INIT;
constinit pthread_key_t g_thread_key = 0;
constinit bool g_have_key = false;

// A cancelled thread, or an exception from below, is unwound by the process's libgcc. In our frames that
// hands over to our static copy, which aborts unless it has once unwound by itself and so filled its register
// table.
void wake_own_unwinder() {
  _Unwind_Backtrace([](_Unwind_Context*, void*) { return _URC_END_OF_STACK; }, nullptr);
}

std::unique_ptr<ThreadState> new_thread_state(Table& table) {
  auto thread = std::make_unique<ThreadState>();
  for (const auto& [counter, name] :
       {std::pair(&thread->copies, "copy"), std::pair(&thread->fills, "fill"),
        std::pair(&thread->allocations, "allocation"), std::pair(&thread->frees, "free")})
    counter->keep_at(table.publish_number(concat(layout::kCallsNumber, name), 0));
  return thread;
}

bool checks_anything(const Options& options) {
  const auto acts = [](const std::optional<Action>& action) {
    return action.value_or(Action::ignore) != Action::ignore;
  };
  return options.mode != Mode::off || std::any_of(options.rules.begin(), options.rules.end(), acts);
}

// The loader looks in modules in this order, so one after the C library cannot stand in for its dlsym.
bool was_loaded_late() {
  enum Answer : int { kGoOn, kInTime, kLate };
  const auto visit = [](dl_phdr_info* module, size_t, void*) -> int {
    for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
      if (segment.p_type == PT_DYNAMIC && module->dlpi_addr + segment.p_vaddr == address_of(_DYNAMIC))
        return kInTime;
    }
    return file_name(module->dlpi_name).starts_with("libc.so") ? kLate : kGoOn;
  };
  return dl_iterate_phdr(visit, nullptr) == kLate;
}

constinit bool g_loaded_late = false;

[[gnu::constructor]] void warn_if_loaded_late() {
  g_loaded_late = was_loaded_late();
  if (!g_loaded_late) return;
  write_to_stderr(
      "memguard: warning: the library was loaded after the program had started, so it checks nothing. "
      "Start the program with `memguard run -- PROGRAM`, or with the library in LD_PRELOAD.\n");
}

}  // namespace

class Lifetime {
 public:
  static ThreadState* attach() {
    pthread_once(&g_once, [] {
      g_have_key = pthread_key_create(&g_thread_key, end_thread) == 0;
      pthread_atfork(nullptr, nullptr, let_go_of_parent);
      wake_own_unwinder();
    });
    Runtime* runtime = start();
    if (runtime == nullptr) return bypass();
    const Range stack = own_stack();
    const std::lock_guard lock(runtime->threads_mutex_);
    if (runtime->idle_threads_.empty()) {
      runtime->idle_threads_.reserve(runtime->threads_.size() + 1);  // so that end_thread() cannot fail
      runtime->threads_.push_back(new_thread_state(runtime->table));
      runtime->idle_threads_.push_back(runtime->threads_.back().get());
    }
    ThreadState* thread = runtime->idle_threads_.back();
    runtime->idle_threads_.pop_back();
    thread->runtime = runtime;
    thread->table = &runtime->table;
    thread->id = syscall(SYS_gettid);
    thread->errno_place = &errno;
    thread->inside = false;
    thread->tracing = runtime->options.verbosity == Verbosity::trace;
    thread->follows_work = runtime->options.level >= Level::standard;
    thread->deep = runtime->options.level == Level::deep;
    thread->has_usual_blocks = runtime->options.level == Level::standard;
    // Any pageable address may be a heap block's.
    thread->ranges.lowest_pageable = thread->deep ? kLastAddress : kNullPageEnd;
    thread->in_host_function = false;
    thread->in_library = false;
    thread->stages_peers = runtime->options.peer == PeerPath::stage;
    thread->stacks.begin_thread(stack);
    thread->stacks.takes_sites = runtime->options.stack_depth != 0;
    if (g_have_key) pthread_setspecific(g_thread_key, thread);
    return thread;
  }

  static void finish(int status, void*) {
    Runtime* runtime = Runtime::current();
    // Another pid means a child made without the fork handlers. The table and the summary are its parent's.
    if (runtime == nullptr || runtime->process.pid != getpid()) return;
    // A signal handler may call exit() while its own thread holds one of our locks.
    const bool interrupted = t_thread != nullptr && t_thread != bypass() && t_thread->inside;
    if (!interrupted) write_summary(*runtime, status);
    runtime->table.remove_segment();
    if (interrupted) return;
    // glibc lets an exit handler call exit(): it runs what is left, flushes streams, and uses the new status.
    if (status % 256 == 0 && runtime->options.exit_code != 0 && runtime->reporter.counts().total() != 0) {
      std::exit(static_cast<int>(runtime->options.exit_code));
    }
  }

 private:
  static Runtime* start() {
    const std::lock_guard lock(g_start_mutex);
    if (std::exchange(g_tried, true)) return Runtime::current();
    // A set-uid program must not write where its caller's environment says.
    if (getauxval(AT_SECURE) != 0) return nullptr;
    Complaints complaints;
    Options options = parse_environment(environ, complaints);
    if (!checks_anything(options)) return nullptr;
    Runtime::current_.store(new Runtime(std::move(options), std::move(complaints)),
                            std::memory_order_release);
    return Runtime::current();
  }

  static void end_thread(void* state) {
    auto* thread = static_cast<ThreadState*>(state);
    t_thread = nullptr;
    const std::lock_guard lock(thread->runtime->threads_mutex_);
    thread->runtime->idle_threads_.push_back(thread);
  }

  // The parent's state is leaked on purpose: other threads may have held its locks at the fork.
  static void let_go_of_parent() {
    if (Runtime* parent = Runtime::current_.exchange(nullptr)) g_inherited = parent;
    new (&g_start_mutex) std::mutex;
    g_tried = false;
    t_thread = nullptr;
    if (g_have_key) pthread_setspecific(g_thread_key, nullptr);
  }
};

Runtime* Runtime::inherited() { return g_inherited; }

ThreadState* attach_thread() {
  const ErrnoKeeper errno_keeper;
  t_thread = bypass();
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  try {
    t_thread = Lifetime::attach();
  } catch (const std::exception& trouble) {
    if (Runtime* runtime = Runtime::current()) {
      runtime->give_up(trouble);
    } else {
      write_to_stderr(
          "memguard: warning: not enough memory to start; calls pass through. MEMGUARD_MODE=off needs "
          "none.\n");
    }
  }
  pthread_setcancelstate(cancel_state, nullptr);
  return t_thread;
}

// For the Python package. Writes the counts of folded findings, and gives the log's path: empty if there is
// no log yet, and null if nothing is guarded. It does not start memguard, so options may still change.
extern "C" [[gnu::visibility("default")]] const char* memguard_flush_log() {
  if (g_loaded_late) return nullptr;
  if (Runtime* runtime = Runtime::current()) {
    if (void (*work)() = g_before_flush) work();
    if (const Scope scope; scope) shielded(*runtime, [&] { runtime->reporter.flush_repeats(); });
    return runtime->given_up() ? nullptr : runtime->log.path().c_str();
  }
  try {
    Complaints ignored;
    return checks_anything(parse_environment(environ, ignored)) ? "" : nullptr;
  } catch (const std::exception&) {
    return nullptr;
  }
}

// Other libraries' destructors run after this one, and may still call the GPU. An exit handler that is added
// now runs after them all, and is told the status.
[[gnu::destructor]] static void at_unload() { on_exit(Lifetime::finish, nullptr); }

}  // namespace memguard
