// The fast path for queued work. It serves the usual launch and the usual copy: below `deep`, outside a
// capture, on device memory in which no other stream has work pending. All else needs a StreamWork.
#pragma once

#include "analysis/core/geometry.h"
#include "interpose/races/ordering.h"

namespace memguard {

// Make it within a Scope, and do not leave that until the end. It keeps its touches in the thread's list.
class QuickWork {
 public:
  QuickWork(ThreadState& thread, const Route& route) : thread_(thread), route_(route) {}

  // For a linear copy or fill that the fast path for bytes has cleared. False if it is not for here.
  [[gnu::always_inline]] bool begin(const Transfer& transfer, const Clearance& clearance) {
    const auto bytes = [&](Side side) __attribute__((always_inline)) {
      return Range::of(bounds_of(transfer[side], transfer.extent).first.saturated(), transfer.extent.width);
    };
    const bool from_device = flag::device(clearance.flags.source) != kNoDevice;
    const bool staged = (clearance.flags.source & flag::kLive) == 0 && transfer.extent.width <= kStagedUpload;
    return clearance.clear && !transfer.stream.blocking && transfer.extent.linear() &&
           flag::device(clearance.flags.destination) != kNoDevice && (from_device || staged) &&
           begin_transfer(transfer.stream.handle, bytes(Side::destination),
                          from_device ? bytes(Side::source) : Range{});
  }
  // Once the driver has taken it.
  void end_transfer();

 protected:
  // These two need to be shielded.
  [[gnu::always_inline]] bool take_seat(Handle stream) {
    ordering_ = &Ordering::of(thread_, *route_.library);
    const std::optional<Schedule::Seat> seat =
        ordering_->seat_of(thread_, {stream, false, route_.per_thread});
    if (seat) seat_ = *seat;
    thread_.quick_touches.clear();
    return seat.has_value();
  }
  [[gnu::always_inline]] bool is_alone(const Kernel* kernel) {
    if (thread_.deep || ordering_->schedule.may_conflict(seat_, thread_.quick_touches)) return false;
    // Between two calls a framework drives the rings out of the caches. They come back while the driver
    // works.
    if (thread_.table->has_blocks()) ordering_->schedule.prefetch(seat_, thread_.quick_touches);
    site_ = thread_.runtime->stacks.site(thread_.stacks, address_of(kernel));
    return true;
  }

  ThreadState& thread_;
  const Route& route_;
  Ordering* ordering_ = nullptr;
  Schedule::Seat seat_;
  StackId site_ = kNoStack;

 private:
  bool begin_transfer(Handle stream, Range written, Range read);
};

}  // namespace memguard
