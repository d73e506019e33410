// A fault on device memory opens a window, and sends the thread on a detour at whose end the window closes.
#include "interpose/frontends/cpu_access/watch.h"

#include <algorithm>
#include <utility>

#include "analysis/explain/log_records.h"
#include "analysis/text.h"
#include "interpose/frontends/cpu_access/open_pages.h"
#include "interpose/frontends/cpu_access/target.h"
#include "interpose/stacks/modules.h"
#include "interpose/stacks/unwind.h"
#include "interpose/util/side_stack.h"

namespace memguard::cpu_access {
namespace {

using Until = Detour::Until;

// The access that a thread is completing. One instruction, or one memcpy, may fault many times.
struct Progress {
  Detour detour;
  StackId stack = kNoStack;
  bool reported_load = false;
  bool reported_store = false;
  uint64_t microseconds = 0;  // that the thread's last access took
  // A fault that is worth explaining only if the process dies of it, since the program's handler may expect
  // it.
  Fault doubtful;
};
constinit thread_local Progress t_progress __attribute__((tls_model("initial-exec")));

constinit std::array<std::atomic<Library*>, 2> g_libraries{};  // by Vendor

void on_signal(int signal, siginfo_t* info, void* context);

bool is_in_call() { return t_thread != nullptr && t_thread->inside && t_thread->runtime != nullptr; }

// The stack of the instruction at `pc`; empty if the thread is no longer under it.
std::vector<Address> frames_from(Address pc) {
  std::vector<Address> frames(kMaxStackDepth);
  frames.resize(unwind(frames, {}, own_module()));
  frames.erase(frames.begin(), std::find(frames.begin(), frames.end(), pc + 1));
  return frames;
}

bool has_driver_frame(const Stack& stack) {
  return std::any_of(stack.begin(), stack.end(), [](const Frame& frame) {
    return std::any_of(g_libraries.begin(), g_libraries.end(), [&](const std::atomic<Library*>& slot) {
      const Library* library = slot.load();
      return library != nullptr && file_name(frame.module).starts_with(library->file_prefix);
    });
  });
}

bool is_in_c_library(const Stack& stack) {
  const std::string_view name = stack.empty() ? "" : file_name(stack[0].module);
  return name.starts_with("libc.so") || name.starts_with("libc-2.");
}

// Runs `work` on the side stack, as a part of memguard, whether or not the thread was in a wrapper.
void as_memguard(FunctionRef<void(ThreadState&)> work) {
  on_side_stack([&] {
    const Scope scope;
    ThreadState& thread = *t_thread;
    if (thread.runtime != nullptr) even_after_trouble(*thread.runtime, [&] { work(thread); });
  });
}

void end_detour(ThreadState& thread, ucontext_t& context) {
  const uint64_t start = microseconds_now();
  t_progress.detour.end(context);
  OpenPages::of(*thread.runtime).close_those_of(thread, &t_progress);
  t_progress.microseconds += microseconds_now() - start;
}

// One fault at an address of the table's. `owner` is the process's runtime, or in a forked child its
// parent's.
class Incident {
 public:
  Incident(ThreadState& thread, Runtime& owner, bool in_call, const Fault& fault, const Target& target)
      : thread_(thread), runtime_(*thread.runtime), owner_(owner), in_call_(in_call), note_{fault, target} {}

  // True if the thread can go on.
  bool complete(ucontext_t& context) {
    Detour& detour = t_progress.detour;
    if (detour.was_left(context)) end_detour(thread_, context);
    if (detour.active()) {
      note_.stack = t_progress.stack;
    } else {
      capture_stack(frames_from(note_.fault.pc));
      if (is_in_c_library(stack_)) note_.whole = source_of_memcpy(note_.fault, context);
      t_progress = {.stack = note_.stack, .microseconds = t_progress.microseconds};
    }
    note_.obstacle = obstacle();
    if (note_.obstacle == Obstacle::none) open(context);
    if (note_.obstacle == Obstacle::not_device_memory) {
      runtime_.table.forget(note_.target.record.range(), note_.target.record.serial);
    } else if (note_.obstacle != Obstacle::none) {
      report_access(thread_, note_);
    }
    return note_.obstacle == Obstacle::none;
  }

  void explain(std::vector<Address> frames) {
    capture_stack(std::move(frames));
    note_.obstacle = obstacle();
    report_access(thread_, note_);
  }

 private:
  void capture_stack(std::vector<Address> frames) {
    frames_ = std::move(frames);
    if (frames_.empty()) frames_.push_back(note_.fault.pc + 1);
    runtime_.stacks.notice_unloads();
    note_.stack = runtime_.stacks.intern(thread_.stacks, frames_);
    stack_ = runtime_.stacks.unresolved(note_.stack);
    if (&owner_ == &runtime_) return;
    for (StackId* id : {&note_.target.record.made, &note_.target.record.ended})
      *id = owner_.stacks.is_idle() ? runtime_.stacks.adopt(owner_.stacks.unresolved(*id)) : kNoStack;
  }

  // strlen and its kin read whole vectors, past the end of their data but never past its page.
  bool is_harmless_overread() const {
    return t_progress.detour.until() == Until::function_returns && note_.target.is == Target::Is::beside &&
           note_.fault.access == Access::read &&
           pages_of(note_.target.record.range()).contains(note_.fault.address);
  }

  Obstacle obstacle() {
    if (&owner_ != &runtime_) return Obstacle::forked;
    if (note_.target.is != Target::Is::live && !is_harmless_overread()) return Obstacle::outside;
    if (is_allocation(note_.target.record.kind) && note_.whole.end > note_.target.record.range().end)
      return Obstacle::overrun;
    CallSite site(thread_, call_name(note_.fault.access), note_.stack);
    if (runtime_.reporter.action_for(Rule::host_access, site) != Action::fix) return Obstacle::policy;
    if (note_.target.record.access() < note_.fault.access) return Obstacle::no_right;
    if (in_call_ || has_driver_frame(stack_)) return Obstacle::in_driver;
    return kCanComplete ? Obstacle::none : Obstacle::other_cpu;
  }

  // `none` leaves the window open until the next GPU call. That is exact only if nobody else can see the
  // memory, and it hides no overrun only if the allocation fills the page.
  Until plan(OpenPages& pages, const ucontext_t& context) const {
    if (t_progress.detour.active()) return t_progress.detour.until();
    const bool fills_page = note_.target.record.range().contains(pages_of(Range::of(note_.fault.address, 1)));
    if (pages.is_busy() && fills_page && !note_.target.aliased) return Until::none;
    return Detour::choose(context, frames_, is_in_c_library(stack_));
  }

  void open(ucontext_t& context) {
    const uint64_t start = microseconds_now();
    const Record& record = note_.target.record;
    Library* library = g_libraries[static_cast<size_t>(record.vendor)];
    if (library == nullptr) return void(note_.obstacle = Obstacle::not_device_memory);
    Backend& backend = library->backend(runtime_);
    OpenPages& pages = OpenPages::of(runtime_);
    const Until until = plan(pages, context);
    const OpenPages::Answer answer =
        pages.open(thread_, {backend, record, note_.fault, note_.stack,
                             until == Until::none ? nullptr : &t_progress, until != Until::next_instruction});
    note_.obstacle = answer.obstacle;
    note_.fault.access = std::max(note_.fault.access, answer.access);
    if (answer.status != 0) note_.failure = backend.status_text(answer.status);
    if (answer.obstacle != Obstacle::none) return pages.close_those_of(thread_, &t_progress);

    if (until == Until::next_instruction) take_signal(SIGTRAP, on_signal);
    if (until != Until::none && !t_progress.detour.active()) t_progress.detour.begin(until, context);
    const uint64_t cost = std::exchange(t_progress.microseconds, microseconds_now() - start);
    bool& reported =
        note_.fault.access == Access::write ? t_progress.reported_store : t_progress.reported_load;
    if (!std::exchange(reported, true) && report_access(thread_, note_) == kRecordsForSite)
      warn_of_cost(thread_, note_, kRecordsForSite, std::max(cost, t_progress.microseconds));
  }

  ThreadState& thread_;
  Runtime& runtime_;
  Runtime& owner_;
  bool in_call_;
  AccessNote note_;
  std::vector<Address> frames_;
  Stack stack_;
};

struct Suspect {
  Runtime* owner = nullptr;
  Target target;
};

Suspect suspect_of(const Fault& fault, bool in_call) {
  for (Runtime* runtime : {Runtime::current(), Runtime::inherited()}) {
    if (runtime == nullptr || runtime->given_up() || !runtime->table.may_hold(fault.address)) continue;
    const Target target = target_of(runtime->table, fault, !in_call && runtime == Runtime::current());
    if (target.is != Target::Is::foreign) return {runtime, target};
  }
  return {};
}

// Pinned memory shares its granules with the program's own pages, so some of its faults get this far.
bool may_be_ours(Address address, bool in_call) {
  if (const Runtime* parent = Runtime::inherited(); parent != nullptr && parent->table.may_hold(address))
    return true;
  const Runtime* runtime = Runtime::current();
  if (runtime == nullptr || !runtime->table.may_hold(address)) return false;
  return in_call || (runtime->table.sight(address).entry.flags & flag::kPageable) == 0;
}

// True if the access was completed.
[[gnu::noinline]] bool handle_fault(const siginfo_t& info, ucontext_t& context, bool in_call) {
  const Fault fault = fault_of(info, context);
  if (fault.access == Access::none) return false;
  const Suspect suspect = may_be_ours(fault.address, in_call) ? suspect_of(fault, in_call) : Suspect{};
  const bool known = suspect.owner != nullptr;
  // A wrapper that lets a call with a dead device address through has said so already.
  if (known && in_call && suspect.target.is != Target::Is::live) return false;
  if (!known || !suspect.target.certain) {
    if (known || in_call) t_progress.doubtful = fault;
    return false;
  }
  bool completed = false;
  as_memguard([&](ThreadState& thread) {
    completed = Incident(thread, *suspect.owner, in_call, fault, suspect.target).complete(context);
  });
  return completed;
}

[[gnu::noinline]] void explain_death(bool in_call) {
  const Fault fault = std::exchange(t_progress.doubtful, {});
  as_memguard([&](ThreadState& thread) {
    std::vector<Address> frames = frames_from(fault.pc);
    if (frames.empty()) return;  // the program dealt with that fault, and dies of another
    if (const Suspect suspect = suspect_of(fault, in_call); suspect.owner != nullptr)
      return Incident(thread, *suspect.owner, in_call, fault, suspect.target).explain(std::move(frames));

    constexpr Size kNearStack = 64 * kKiB;
    const Range own = own_module();
    const auto is_own = [&](Address frame) { return own.contains(frame); };
    const auto wrapper = std::find_if(frames.begin(), frames.end(), is_own);
    // Neither an overflow of the stack nor a fault in memguard's own code is a buffer's doing.
    if (!in_call || fault.address - (fault.sp - kNearStack) < 2 * kNearStack || wrapper == frames.end())
      return;
    Stack inner;
    for (const Placement& place : place_in_modules({frames.begin(), wrapper})) inner.push_back({place.path});
    if (!has_driver_frame(inner)) return;
    const auto caller = std::find_if(frames.rbegin(), frames.rend(), is_own).base();
    report_bad_buffer(thread, thread.runtime->stacks.intern(thread.stacks, {caller, frames.end()}), fault);
  });
}

// True if the signal was memguard's own business.
[[gnu::noinline]] bool consume(int signal, const siginfo_t& info, ucontext_t& context) {
  const Detour& detour = t_progress.detour;
  const bool arrived = detour.has_arrived(signal, info, context) && !detour.was_left(context);
  const bool in_call = is_in_call();
  const bool is_page_fault =
      signal == SIGSEGV && (info.si_code == SEGV_MAPERR || info.si_code == SEGV_ACCERR);
  if (!arrived && is_page_fault && (in_call || may_be_ours(address_of(info.si_addr), in_call)) &&
      handle_fault(info, context, in_call))
    return true;
  if (detour.active()) as_memguard([&](ThreadState& thread) { end_detour(thread, context); });
  if (!arrived && signal == SIGSEGV && t_progress.doubtful.pc != 0 && is_fatal(signal, info))
    explain_death(in_call);
  return arrived;
}

void on_signal(int signal, siginfo_t* info, void* context) {
  if (!consume(signal, *info, *static_cast<ucontext_t*>(context))) pass_on(signal, info, context);
}

void start_watching() {
  // A child must not inherit open pages, nor the duty to close them.
  const auto before_fork = [] { around_gpu_call(); };
  pthread_atfork(before_fork, nullptr, [] { g_around_gpu_call = nullptr; });
  take_signal(SIGSEGV, on_signal);
}

}  // namespace

void watch(Runtime& runtime, Library& library, const Record& record) {
  std::atomic<Library*>& slot = g_libraries[static_cast<size_t>(record.vendor)];
  if (slot.load(std::memory_order_acquire) != nullptr || !is_device_memory(record) ||
      runtime.options.action(Rule::host_access) == Action::ignore)
    return;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_watching);
  slot = &library;
}

}  // namespace memguard::cpu_access
