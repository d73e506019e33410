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
};
constinit thread_local Granted t_granted __attribute__((tls_model("initial-exec")));

OpenPages::Answer failed(Backend& backend, Status status) {
  return {backend.forbids_in_capture(status) ? Obstacle::capturing : Obstacle::driver_failed, status};
}

}  // namespace

OpenPages& OpenPages::of(Runtime& runtime) {
  static constinit PerProcess<OpenPages> pages;
  return pages.get(runtime);
}

OpenPages::Answer OpenPages::open(ThreadState& thread, const Request& request) {
  {
    const std::lock_guard lock(mutex_);
    const auto found = holding(request.fault.address);
    if (found != open_.end()) return grant(*found, request, false);
  }
  Answer answer;
  request.backend.between_calls([&] { answer = wait_and_add(thread, request); });
  return answer;
}

OpenPages::Answer OpenPages::wait_and_add(ThreadState& thread, const Request& request) {
  Backend& backend = request.backend;
  const Handle context = backend.context_for({Place::What::device, request.record.device, request.record});
  // Work in the thread's own context may write to another one's memory. It may have none, which is no matter.
  if (const Status status = backend.synchronize_context(); backend.forbids_in_capture(status))
    return failed(backend, status);
  const InContext current(backend, context);
  // The long wait is made without the lock, which other threads' GPU calls may need.
  if (const Status status = current.status() != 0 ? current.status() : backend.synchronize_context())
    return failed(backend, status);
  if (backend.locate(request.record.address).answer == Backend::Located::Answer::absent)
    return {Obstacle::not_device_memory};

  const std::lock_guard lock(mutex_);
  const auto found = holding(request.fault.address);
  return found != open_.end() ? grant(*found, request, false) : add(thread, request, context);
}

OpenPages::Answer OpenPages::add(ThreadState& thread, const Request& request, Handle context) {
  Backend& backend = request.backend;
  // Work that another thread queues is either waited for here, or followed by that thread's settle().
  if (g_around_gpu_call.exchange(settle) == nullptr) {
    if (const Status status = backend.synchronize_context()) {
      if (open_.empty()) g_around_gpu_call = nullptr;
      return failed(backend, status);
    }
  }
  const Range pages = pages_for(request);
  while (!open_.empty() && (bytes_ + pages.size() > kMostBytes || open_.size() >= kMostWindows))
    close(thread, open_.begin());

  std::list<Open> made;
  made.push_back(
      {{runtime_.table, backend, context, request.record, pages}, request.closer, kNoStack, ++serial_});
  Window& window = made.back().window;
  if (const Status status = window.fetch()) return failed(backend, status);
  if (!window.open()) return window.discard(), Answer{Obstacle::cannot_open};
  open_.splice(open_.end(), made);
  bytes_ += pages.size();
  return grant(open_.back(), request, true);
}

OpenPages::Answer OpenPages::grant(Open& open, const Request& request, bool opened) {
  const Fault& fault = request.fault;
  Access access = fault.access;
  // The same fault again, in a window that stayed open, shows that what was granted is not enough.
  if (t_granted.window == open.serial && t_granted.pc == fault.pc && t_granted.address == fault.address) {
    if (t_granted.access == Access::write) return {Obstacle::cannot_open, 0, Access::write, opened};
    access = Access::write;
  }
  t_granted = {fault.pc, fault.address, open.serial, access};
  if (access == Access::write) {
    if (request.record.access() != Access::write) return {Obstacle::no_right, 0, access, opened};
    if (!open.window.writable()) {
      if (!open.window.allow_stores()) return {Obstacle::cannot_open, 0, access, opened};
      open.stack = request.stack;
    }
    // Here, since a store of the value that is already there leaves nothing to see later.
    runtime_.table.mark_written(Range::of(fault.address, 1));
  }
  return {Obstacle::none, 0, access, opened};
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
  window.backend().between_calls([&] { sent = window.close(); });
  bytes_ -= window.pages().size();
  std::list<Open> closed;
  const auto next = std::next(place);
  closed.splice(closed.end(), open_, place);
  if (!sent.stray.empty()) report_stray_store(thread, place->stack, window.record(), sent.stray);
  if (sent.status != 0 && !window.backend().is_shutdown(sent.status))
    report_lost_stores(thread, place->stack, window.record(), window.backend(), sent.status);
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
