#include "interpose/calls/quick_work.h"

#include "analysis/checks/touches.h"

namespace memguard {

[[gnu::flatten]] bool QuickWork::begin_transfer(Handle stream, Range written, Range read) {
  bool quick = false;
  shielded_lightly(thread_, [&] {
    if (!take_seat(stream) || ordering_->backend.traits.blocking_calls_always_wait || thread_.deep) return;
    Touches touches(*thread_.table, thread_.ranges, thread_.quick_touches);
    if (!read.empty()) touches.add(read, Side::source);
    touches.add(written, Side::destination);
    quick = is_alone(nullptr);
  });
  return quick;
}

[[gnu::flatten]] void QuickWork::end_transfer() {
  shielded_lightly(thread_, [&] {
    ordering_->schedule.queue(seat_, {{&route_.name, nullptr, site_}, thread_.quick_touches});
  });
}

}  // namespace memguard
