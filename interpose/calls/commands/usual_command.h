// The first step of a launch, a copy and a library's call. The usual one meets only device memory that no
// other stream has stamped, and is appended to its stream's ring at once. Any other takes a Submission.
#pragma once

#include "analysis/order/appender.h"
#include "interpose/races/ordering.h"

namespace memguard {

// Make it within a Scope.
class UsualCommand {
 public:
  struct What {
    size_t most_accesses = 0;
    bool may_mark = true;  // it launches, and does not overlap with the launch before it
    const Kernel* kernel = nullptr;
    bool reads_kernel = false;  // the accesses are its arguments
  };

  UsualCommand() = default;
  UsualCommand(const UsualCommand&) = delete;
  UsualCommand& operator=(const UsualCommand&) = delete;
  // A thread may be cancelled in the driver.
  [[gnu::always_inline]] ~UsualCommand() {
    if (stream_ != nullptr) stream_->leave();
  }

  // Use it shielded. `add` gives an Appender the accesses, and says whether it took all.
  template <class Add>
  [[gnu::always_inline]] void append(ThreadState& thread, Ordering& ordering, const Route& route,
                                     const Stream& handle, const What& what, const Add& add) {
    Runtime& runtime = *thread.runtime;
    Schedule& schedule = ordering.schedule;
    const uint64_t key = ordering.name_of(thread, handle).key();
    StreamState* stream = schedule.find(key);
    if (stream == nullptr || !ordering.is_plain ||
        runtime.open_captures.load(std::memory_order_relaxed) != 0 ||
        (schedule.needs_catching_up(*stream) && schedule.catch_up(*stream))) [[unlikely]] {
      return;
    }
    const bool unknown = what.reads_kernel && !what.kernel->is_known();
    const bool opaque = unknown && what.kernel->may_be_opaque();
    if (!thread.in_library) thread.last_site = runtime.stacks.site(thread.stacks, address_of(what.kernel));
    if (Marks::is_due(*stream, what.may_mark, opaque)) [[unlikely]] {
      ordering.marks.place(*stream, handle);
    }

    Table& table = *thread.table;
    Appender appender(table, schedule, *stream, what.most_accesses);
    if (!stream->takes(key) || !add(appender) || (opaque && !appender.has_address())) [[unlikely]] {
      return appender.abandon();
    }
    Command& command = appender.push();
    stream_ = stream;
    tick_ = stream->tick;
    command.call = &route.name;
    command.kernel = what.kernel;
    command.caller = t_caller;
    command.serial = table.ticket();
    command.site = thread.last_site;
    command.flags = opaque ? Command::kOpaque : 0;
    if (opaque) stream->last_opaque = tick_;
    if (!unknown) return;
    if (what.kernel->takes_no_address()) {
      stream->may_be_stalled = true;
    } else {
      table.note_unseen_writes();
    }
  }

  explicit operator bool() const { return stream_ != nullptr; }
  StreamState& stream() const { return *stream_; }
  Tick tick() const { return tick_; }
  // With the driver's answer.
  [[gnu::always_inline]] Status close(Status status) {
    if (status != 0) [[unlikely]] {
      stream_->cancel(tick_);
    }
    return status;
  }

 private:
  StreamState* stream_ = nullptr;
  Tick tick_ = 0;
};

}  // namespace memguard
