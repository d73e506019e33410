// A fault on device memory opens a window, and sends the thread on a detour at whose end the window closes.
#include "interpose/frontends/cpu_access/watch.h"

#include <algorithm>
#include <utility>

#include "analysis/core/text/text.h"
#include "analysis/explain/log_records.h"
#include "interpose/deep/watches.h"
#include "interpose/frontends/cpu_access/open_pages.h"
#include "interpose/frontends/cpu_access/target.h"
#include "interpose/stacks/modules.h"
#include "interpose/stacks/unwind.h"
#include "interpose/util/side_stack.h"

namespace memguard::cpu_access {
namespace {

using Until = Detour::Until;
using What = CpuAccess::What;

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
  Fault declined;         // one that the program's handler has seen, and has returned to
  uint64_t openings = 0;  // of watched pages, when the thread last tried an instruction again
};
constinit thread_local Progress t_progress __attribute__((tls_model("initial-exec")));

constinit std::array<std::atomic<Library*>, 2> g_libraries{};  // by Vendor
// The table's ticket when the program last set its action for SIGSEGV.
constinit std::atomic<uint64_t> g_handler_ticket{0};

void on_signal(int signal, siginfo_t* info, void* context);

bool is_in_call() { return t_thread != nullptr && t_thread->inside && t_thread->runtime != nullptr; }

// The stack of the instruction at `pc`; empty if the thread is no longer under it.
std::vector<Address> frames_from(Address pc) {
  std::vector<Address> frames(kMaxStackDepth);
  frames.resize(unwind(frames, {}, own_module()));
  frames.erase(frames.begin(), std::find(frames.begin(), frames.end(), pc + 1));
  return frames;
}

// The vendor's library that has a frame in the stack, if any.
Library* driver_in(const Stack& stack) {
  for (Library* library : g_libraries) {
    const auto is_its = [&](const Frame& frame) {
      return file_name(frame.module).starts_with(library->file_prefix);
    };
    if (library != nullptr && std::any_of(stack.begin(), stack.end(), is_its)) return library;
  }
  return nullptr;
}

bool is_in_c_library(const Stack& stack) {
  const std::span<const Frame> native = by_language(stack).native;
  const std::string_view name = native.empty() ? "" : file_name(native[0].module);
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
  if (Watches* watches = Watches::current()) watches->release(&t_progress);
  t_progress.microseconds += microseconds_now() - start;
}

// One fault at an address of the table's. `owner` is the process's runtime, or in a forked child its
// parent's.
class Incident {
 public:
  Incident(ThreadState& thread, Runtime& owner, bool in_call, const Fault& fault, const Target& target)
      : thread_(thread),
        runtime_(*thread.runtime),
        owner_(owner),
        in_call_(in_call),
        fault_(fault),
        target_(target),
        library_(g_libraries[static_cast<size_t>(target.record.vendor)]) {}

  // True if the thread can go on.
  bool complete(ucontext_t& context) {
    if (library_ == nullptr) return false;
    Detour& detour = t_progress.detour;
    if (detour.was_left(context)) end_detour(thread_, context);
    if (detour.active()) {
      stack_id_ = t_progress.stack;
    } else {
      capture_stack(frames_from(fault_.pc));
      if (is_in_c_library(stack_)) whole_ = source_of_memcpy(fault_, context);
      t_progress = {.stack = stack_id_, .microseconds = t_progress.microseconds};
    }
    fault_.access = OpenPages::of(runtime_).access_needed(fault_);
    const auto repair = [&] { return open(context); };
    Call call = this->call();
    call.own_repair = repair;
    call.counted = std::exchange(
        fault_.access == Access::write ? t_progress.reported_store : t_progress.reported_load, true);
    const uint64_t last_cost = t_progress.microseconds;
    Pipeline pipeline(call);
    const bool completed = pipeline.before_call().value_or(Result{}).repaired;
    if (completed && pipeline.findings_at_site() == kRecordsForSite)
      warn_of_cost(call.site.call(), std::max(last_cost, t_progress.microseconds));
    return completed;
  }

  void explain(std::vector<Address> frames) {
    capture_stack(std::move(frames));
    if (library_ == nullptr) return;
    const auto too_late = [] {
      return RepairResult{
          "the program set its handler for SIGSEGV after the allocation, so that had the fault first"};
    };
    Call call = this->call();
    call.own_repair = too_late;
    Pipeline(call).before_call();
  }

 private:
  void capture_stack(std::vector<Address> frames) {
    frames_ = std::move(frames);
    if (frames_.empty()) frames_.push_back(fault_.pc + 1);
    stack_id_ = runtime_.stacks.intern(thread_.stacks, frames_);
    stack_ = runtime_.stacks.unresolved(stack_id_);
    if (&owner_ == &runtime_) return;
    for (StackId* id : {&target_.record.made, &target_.record.ended})
      *id = owner_.stacks.is_idle() ? runtime_.stacks.adopt(owner_.stacks.unresolved(*id)) : kNoStack;
  }

  Call call() const {
    // strlen and its kin read whole vectors, past the end of their data but never past its page.
    const bool overread = t_progress.detour.until() == Until::function_returns &&
                          target_.what == What::beside && fault_.access == Access::read &&
                          pages_of(target_.record.range()).contains(fault_.address);
    return call_of(thread_, stack_id_, *library_,
                   {overread ? What::within : target_.what, fault_.address, fault_.access, target_.record,
                    whole_, &owner_ != &runtime_});
  }

  // `none` leaves the window open until the next GPU call. That is exact only if nobody else can see the
  // memory, and it hides no overrun only if the allocation fills the page.
  Until plan(OpenPages& pages, const ucontext_t& context) const {
    if (t_progress.detour.active()) return t_progress.detour.until();
    const bool fills_page = target_.record.range().contains(pages_of(Range::of(fault_.address, 1)));
    if (pages.is_busy() && fills_page && !target_.aliased) return Until::none;
    return Detour::choose(context, frames_, is_in_c_library(stack_));
  }

  RepairResult open(ucontext_t& context) {
    const Record& record = target_.record;
    if (record.access() < fault_.access)
      return {record.access() == Access::read ? "the mapping is read-only"
                                              : "no access to the mapping was granted"};
    if (in_call_ || driver_in(stack_) != nullptr)
      return {"it was made inside the driver or one of its callbacks, where no GPU call is allowed"};
    if (!kCanComplete) return {"memguard completes accesses only on x86-64"};

    const uint64_t start = microseconds_now();
    OpenPages& pages = OpenPages::of(runtime_);
    const Until until = plan(pages, context);
    RepairResult result =
        pages.open(thread_, {*library_, library_->backend(runtime_), record, fault_, stack_id_,
                             until == Until::none ? nullptr : &t_progress, until != Until::next_instruction});
    if (result.needless) runtime_.table.forget(record.range(), record.serial);
    if (result.needless || !result.why_not.empty()) {
      pages.close_those_of(thread_, &t_progress);
      return result;
    }
    if (until == Until::next_instruction) take_signal(SIGTRAP, on_signal);
    if (until != Until::none && !t_progress.detour.active()) t_progress.detour.begin(until, context);
    t_progress.microseconds = microseconds_now() - start;
    return {};
  }

  void warn_of_cost(std::string_view access, uint64_t microseconds_each) const {
    const Stack stack = runtime_.stacks.resolved(stack_id_);
    const bool named = !stack.empty() && !stack[0].function.empty();
    runtime_.log.warn(
        "The " + std::string(access) + " in " + (named ? printable(stack[0].function) : hex_text(fault_.pc)) +
        " has faulted on device memory " + std::to_string(kRecordsForSite) +
        " times. Each fault waits for the GPU and costs about " + std::to_string(microseconds_each) +
        " microseconds; one copy call for the whole array would cost about as much as one.");
  }

  ThreadState& thread_;
  Runtime& runtime_;
  Runtime& owner_;
  bool in_call_;
  Fault fault_;
  Target target_;
  Library* library_;
  Range whole_;
  std::vector<Address> frames_;
  StackId stack_id_ = kNoStack;
  Stack stack_;
};

struct Suspect {
  Runtime* owner = nullptr;
  Target target{};
};

Suspect suspect_of(const Fault& fault, bool in_call) {
  for (Runtime* runtime : {Runtime::current(), Runtime::inherited()}) {
    if (runtime == nullptr || runtime->given_up() || !runtime->table.may_hold(fault.address)) continue;
    const std::optional<Target> target =
        target_of(runtime->table, fault, !in_call && runtime == Runtime::current());
    if (target) return {runtime, *target};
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

// A fault on a pinned page under a copy. The copy's bytes wait for it, and others are opened for a moment.
bool pass_watched_page(ThreadState& thread, Watches& watches, const Fault& fault, ucontext_t& context,
                       bool in_call) {
  static constexpr std::string_view kLoad = "load";
  static constexpr std::string_view kStore = "store";
  constexpr Size kVector = 64;
  Detour& detour = t_progress.detour;
  if (detour.was_left(context)) end_detour(thread, context);
  const Range byte = Range::of(fault.address, 1);
  const bool had_detour = detour.active();
  std::vector<Address> frames = frames_from(fault.pc);
  if (frames.empty()) frames.push_back(fault.pc + 1);
  const StackId site = thread.runtime->stacks.intern(thread.stacks, frames);
  const Stack stack = thread.runtime->stacks.unresolved(site);
  // strlen and its kin begin with the aligned vector that holds their first byte.
  const bool overread = is_in_c_library(stack) && fault.access == Access::read && fault.address % 16 == 0 &&
                        source_of_memcpy(fault, context).empty() &&
                        watches.ends_within(Range::of(fault.address, kVector));
  if (in_call || thread.in_host_function || driver_in(stack) != nullptr) {
    watches.drop(pages_of(byte));
  } else if (!overread &&
             watches.settle(thread, byte, fault.access, fault.access == Access::write ? &kStore : &kLoad,
                            [&] { return site; })) {
    return true;
  } else if (watches.hold(&t_progress, byte)) {
    const Until until = had_detour ? Until::none : Detour::choose(context, frames, is_in_c_library(stack));
    if (until == Until::next_instruction) take_signal(SIGTRAP, on_signal);
    if (until != Until::none) detour.begin(until, context);
    if (detour.active()) return true;
    watches.drop(pages_of(byte));
  }
  if (!had_detour) watches.release(&t_progress);
  // Another thread may have opened the page since the fault.
  const uint64_t openings = watches.openings();
  return std::exchange(t_progress.openings, openings) != openings;
}

[[gnu::noinline]] bool handle_watched_page(const siginfo_t& info, ucontext_t& context, bool in_call) {
  Watches* watches = Watches::current();
  const Fault fault = fault_of(info, context);
  if (watches == nullptr || fault.access == Access::none || !watches->may_have_closed(fault.address))
    return false;
  bool passed = false;
  SignalsBlocked blocked;
  as_memguard(
      [&](ThreadState& thread) { passed = pass_watched_page(thread, *watches, fault, context, in_call); });
  if (passed) blocked.keep();
  return passed;
}

// A program that sets a handler once it has the memory may be asking whether the CPU can reach that. Crash
// reporters are set at the start. What memguard learned from the driver may be of any age.
bool handler_goes_first(const siginfo_t& info, const Fault& fault, const Record& record) {
  const Fault declined = std::exchange(t_progress.declined, {});
  const uint64_t ticket = g_handler_ticket;
  const bool is_later = record.kind == Kind::external ? ticket != 0 : record.serial <= ticket;
  return is_later && !is_fatal(SIGSEGV, info) && !t_progress.detour.active() &&
         (declined.pc != fault.pc || declined.address != fault.address);
}

// True if the access was completed.
[[gnu::noinline]] bool handle_fault(const siginfo_t& info, ucontext_t& context, bool in_call) {
  const Fault fault = fault_of(info, context);
  if (fault.access == Access::none) return false;
  const Suspect suspect = may_be_ours(fault.address, in_call) ? suspect_of(fault, in_call) : Suspect{};
  const bool known = suspect.owner != nullptr;
  // A wrapper that lets a call with a dead device address through has said so already.
  if (known && in_call && suspect.target.what != What::within) return false;
  if (!known || !suspect.target.certain || handler_goes_first(info, fault, suspect.target.record)) {
    if (known || in_call) t_progress.doubtful = fault;
    return false;
  }
  bool completed = false;
  SignalsBlocked blocked;
  as_memguard([&](ThreadState& thread) {
    completed = Incident(thread, *suspect.owner, in_call, fault, suspect.target).complete(context);
  });
  // A detour may have replaced a return address, which a profiler's handler must not find.
  if (completed) blocked.keep();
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
    Library* driver = driver_in(frames_at({frames.begin(), wrapper}));
    if (driver == nullptr) return;
    const auto caller = std::find_if(frames.rbegin(), frames.rend(), is_own).base();
    const StackId stack = thread.runtime->stacks.intern(thread.stacks, {caller, frames.end()});
    const CpuAccess access{.what = What::driver_crash,
                           .address = fault.address,
                           .access = fault.access,
                           .unmapped = fault.unmapped};
    Pipeline(call_of(thread, stack, *driver, access)).report();
  });
}

// True if the signal was memguard's own business.
[[gnu::noinline]] bool consume(int signal, const siginfo_t& info, ucontext_t& context) {
  const Detour& detour = t_progress.detour;
  const bool arrived = detour.has_arrived(signal, info, context) && !detour.was_left(context);
  const bool in_call = is_in_call();
  const bool is_page_fault =
      signal == SIGSEGV && (info.si_code == SEGV_MAPERR || info.si_code == SEGV_ACCERR);
  if (!arrived && is_page_fault && info.si_code == SEGV_ACCERR && handle_watched_page(info, context, in_call))
    return true;
  if (!arrived && is_page_fault && (in_call || may_be_ours(address_of(info.si_addr), in_call)) &&
      handle_fault(info, context, in_call))
    return true;
  if (detour.active()) as_memguard([&](ThreadState& thread) { end_detour(thread, context); });
  if (!arrived && signal == SIGSEGV && t_progress.doubtful.pc != 0 && is_fatal(signal, info))
    explain_death(in_call);
  return arrived;
}

void on_signal(int signal, siginfo_t* info, void* context) {
  ucontext_t& interrupted = *static_cast<ucontext_t*>(context);
  if (consume(signal, *info, interrupted)) return;
  pass_on(signal, info, context);
  if (signal == SIGSEGV && pc_of(interrupted) == t_progress.doubtful.pc)
    t_progress.declined = t_progress.doubtful;
}

void note_handler() {
  uint64_t ticket = 0;
  for (const Runtime* runtime : {Runtime::current(), Runtime::inherited()}) {
    if (runtime != nullptr) ticket = std::max(ticket, runtime->table.ticket());
  }
  g_handler_ticket = ticket;
}

void start_watching() {
  // A child must not inherit open pages, nor the duty to close them.
  const auto before_fork = [] { around_gpu_call(); };
  pthread_atfork(before_fork, nullptr, [] { g_around_gpu_call = nullptr; });
  take_signal(SIGSEGV, on_signal, note_handler);
}

}  // namespace

void watch(Library& library, Vendor vendor) {
  std::atomic<Library*>& slot = g_libraries[static_cast<size_t>(vendor)];
  if (slot.load(std::memory_order_acquire) != nullptr) return;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_watching);
  slot = &library;
}

}  // namespace memguard::cpu_access
