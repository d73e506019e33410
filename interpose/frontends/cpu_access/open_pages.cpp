#include "interpose/frontends/cpu_access/open_pages.h"

#include <algorithm>

#include "interpose/util/side_stack.h"

namespace memguard::cpu_access {
namespace {

// The thread's last fault that was answered with an open window.
struct Granted {
  Address pc = 0;
  Address address = 0;
  uint64_t window = 0;
  Access access = Access::none;
  bool operator==(const Granted&) const = default;
};
constinit thread_local Granted t_granted __attribute__((tls_model("initial-exec")));

constexpr const char* kCannotOpen = "the system would not open the page";

RepairResult failed(Backend& backend, Status status) {
  return {status == kNotInCapture ? "a stream is being captured, so the work before it has not run"
                                  : "fetching the bytes failed with " + backend.status_text(status)};
}

}  // namespace

Call call_of(ThreadState& thread, StackId stack, Library& library, const CpuAccess& access) {
  return {{thread, access.access == Access::write ? "store" : "load", stack},
          library,
          {.work = Work::cpu_access, .details = access}};
}

RepairResult OpenPages::open(ThreadState& thread, const Request& request) {
  {
    const std::lock_guard lock(mutex_);
    const auto found = holding(request.fault.address);
    if (found != open_.end()) return grant(*found, request);
  }
  RepairResult answer;
  request.backend.actions.between_calls([&] { answer = wait_and_add(thread, request); });
  return answer;
}

RepairResult OpenPages::wait_and_add(ThreadState& thread, const Request& request) {
  Backend& backend = request.backend;
  const Handle context =
      backend.actions.context_for({Place::What::device, request.record.device, request.record});
  // Work in the thread's own context may write to another one's memory. It may have none, which is no matter.
  if (const Status status = backend.actions.synchronize_context(); status == kNotInCapture)
    return failed(backend, status);
  const InContext current(backend.actions, context);
  // The long wait is made without the lock, which other threads' GPU calls may need.
  if (const Status status = current.status() != 0 ? current.status() : backend.actions.synchronize_context())
    return failed(backend, status);
  if (backend.questions.locate(request.record.address).answer == Located::Answer::absent)
    return {.needless = true};

  const std::lock_guard lock(mutex_);
  const auto found = holding(request.fault.address);
  return found != open_.end() ? grant(*found, request) : add(thread, request, context);
}

RepairResult OpenPages::add(ThreadState& thread, const Request& request, Handle context) {
  Backend& backend = request.backend;
  // Work that another thread queues is either waited for here, or followed by that thread's settle().
  if (g_around_gpu_call.exchange(settle) == nullptr) {
    if (const Status status = backend.actions.synchronize_context()) {
      if (open_.empty()) g_around_gpu_call = nullptr;
      return failed(backend, status);
    }
  }
  const Range pages = pages_for(request);
  while (!open_.empty() && (bytes_ + pages.size() > kMostBytes || open_.size() >= kMostWindows))
    close(thread, open_.begin());

  std::list<Open> made;
  made.push_back({{runtime_.table, backend, context, request.record, pages},
                  request.library,
                  request.closer,
                  kNoStack,
                  ++serial_});
  Window& window = made.back().window;
  if (const Status status = window.fetch()) return failed(backend, status);
  if (!window.open()) {
    window.discard();
    return {kCannotOpen};
  }
  open_.splice(open_.end(), made);
  bytes_ += pages.size();
  return grant(open_.back(), request);
}

Access OpenPages::access_needed(const Fault& fault) {
  if (t_granted.pc != fault.pc || t_granted.address != fault.address) return fault.access;
  const std::lock_guard lock(mutex_);
  const auto found = holding(fault.address);
  return found != open_.end() && found->serial == t_granted.window ? Access::write : fault.access;
}

RepairResult OpenPages::grant(Open& open, const Request& request) {
  const Fault& fault = request.fault;
  const Granted granted{fault.pc, fault.address, open.serial, fault.access};
  if (std::exchange(t_granted, granted) == granted) return {kCannotOpen};
  if (fault.access != Access::write) return {};
  if (!open.window.writable()) {
    if (!open.window.allow_stores()) return {kCannotOpen};
    open.stack = request.stack;
  }
  // Here, since a store of the value that is already there leaves nothing to see later.
  runtime_.table.mark_written(Range::of(fault.address, 1));
  return {};
}

OpenPages::Position OpenPages::holding(Address address) {
  return std::find_if(open_.begin(), open_.end(),
                      [&](const Open& open) { return open.window.pages().contains(address); });
}

// A sweep through memory, up or down, gets windows that double in size. A page that the allocation does not
// fill always has a window to itself.
Range OpenPages::pages_for(const Request& request) {
  const Range page = pages_of(Range::of(request.fault.address, 1));
  const Range record = request.record.range();
  if (!request.in_bulk || !record.contains(page)) return page;
  Range room{pages_of({0, record.begin}).end, pages_of({record.end, record.end}).begin};
  Range wanted = page;
  // Copy loops work on a few pages at once, so a sweep's next fault need not be on the very next page.
  const Size near = 4 * page_size();
  for (const Open& open : open_) {
    const Range other = open.window.pages();
    const Size next = std::min(2 * other.size(), kLargestWindow);
    if (other.end <= page.begin) {
      room.begin = std::max(room.begin, other.end);
      if (page.begin - other.end < near)
        wanted = {std::min(wanted.begin, other.end), std::max(wanted.end, other.end + next)};
    } else {
      room.end = std::min(room.end, other.begin);
      if (other.begin - page.end < near)
        wanted = {std::min(wanted.begin, other.begin - next), std::max(wanted.end, other.begin)};
    }
  }
  return wanted.clipped_to(room);
}

OpenPages::Position OpenPages::close(ThreadState& thread, Position place) {
  Window& window = place->window;
  WriteBack sent;
  window.backend().actions.between_calls([&] { sent = window.close(); });
  bytes_ -= window.pages().size();
  std::list<Open> closed;
  const auto next = std::next(place);
  closed.splice(closed.end(), open_, place);
  const auto report = [&](CpuAccess::What what, Status status) {
    Pipeline(call_of(thread, place->stack, place->library,
                     {what, sent.stray.begin, Access::write, window.record()}))
        .report(status);
  };
  if (!sent.stray.empty()) report(CpuAccess::What::stray_store, 0);
  if (sent.status != 0 && !window.backend().is_shutdown(sent.status))
    report(CpuAccess::What::lost_stores, sent.status);
  return next;
}

void OpenPages::close_those_of(ThreadState& thread, const void* closer) {
  const std::lock_guard lock(mutex_);
  for (auto place = open_.begin(); place != open_.end();)
    place = place->closer == closer ? close(thread, place) : std::next(place);
}

void OpenPages::settle() {
  const Scope scope;
  if (!scope) return;
  ThreadState& thread = scope.thread();
  on_side_stack([&] {
    even_after_trouble(*thread.runtime, [&] {
      OpenPages& pages = of(*thread.runtime);
      const std::lock_guard lock(pages.mutex_);
      while (!pages.open_.empty()) pages.close(thread, pages.open_.begin());
      pages.accesses_ = 0;
      g_around_gpu_call = nullptr;
    });
  });
}

}  // namespace memguard::cpu_access
