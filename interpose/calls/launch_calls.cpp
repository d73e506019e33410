#include "interpose/calls/launch_calls.h"

#include "interpose/calls/stream_work.h"
#include "interpose/races/faults.h"

namespace memguard {

[[gnu::flatten]] LaunchWork::LaunchWork(ThreadState& thread, const Route& route, const KernelLaunch& launch)
    : QuickWork(thread, route) {
  thread.table->note_launch();
  shielded_lightly(thread, [&] {
    if (!take_seat(launch.stream) || launch.kernel == 0) return;
    kernel_ = &ordering_->kernels.find(thread.kernels, launch.kernel,
                                       [&] { return launch.describe(*thread.runtime, launch); });
    quick_ = read(launch.arguments) && is_alone(kernel_);
  });
}

// False if a word names ended memory or the host's.
[[gnu::always_inline]] inline bool LaunchWork::read(const Arguments& arguments) {
  // No count or size is so large, and so a host pointer in a small struct is kept for the day of a fault.
  constexpr Address kHigh = Address{1} << 40;
  const Kernel& kernel = *kernel_;
  if (!kernel.has_layout()) thread_.table->note_unread_work();
  Touches touches(*thread_.table, thread_.ranges, thread_.quick_touches);
  const bool guesses = !thread_.uses_known && !kernel.is_collective();
  bool usual = true;
  size_t kept = 0;
  Address before = 0;
  thread_.stale_words.clear();
  const auto is_near = [&table = *thread_.table](Address value) { return table.may_be_near(value); };
  kernel.each_word(arguments, is_near, [&](const Kernel::Slot& slot, const Word& word) {
    const Touches::Named named = touches.add_word(slot, word, before, guesses);
    before = word.value;
    if (named == Touches::Named::nothing && !slot.may_be_pointer && !(slot.small && word.value >= kHigh))
      return;
    if (kept < thread_.words.size()) thread_.words[kept++] = word;
    if (named < Touches::Named::host || !guesses) return;
    usual = false;
    if (named == Touches::Named::ended) thread_.stale_words.push_back(word);
  });
  word_count_ = kept;
  if (!guesses) thread_.quick_touches.clear();
  return usual;
}

[[gnu::flatten]] Status LaunchWork::end_quickly(Status status) {
  // A launch that blocks returns its own fault.
  if (status == 0 || ordering_->backend.is_gpu_fault(status)) {
    shielded_lightly(thread_, [&] {
      ordering_->schedule.queue(seat_, {{&route_.name, kernel_, site_}, thread_.quick_touches, words()});
    });
  }
  if (status != 0) notice_fault({thread_, route_.name}, *route_.library, status);
  return status;
}

Status LaunchWork::run_slowly(Handle handle, FunctionRef<Status()> forward) {
  const Stream stream{handle, false, route_.per_thread};
  StreamWork work(thread_, route_, stream);
  std::vector<Use> stale;
  if (work && kernel_ != nullptr) {
    shielded_lightly(thread_, [&] {
      work.add_launch(*kernel_, thread_.quick_touches, words());
      for (const Word& word : thread_.stale_words) stale.push_back(use_of(*kernel_, word));
    });
  }
  if (!stale.empty()) {
    Pipeline pipeline({{thread_, route_.name}, *route_.library, {Work::launch, stale, stream}});
    if (const std::optional<Result> refused = pipeline.before_call()) return refused->status;
  }
  const Status status = work.run(forward);
  if (status != 0) notice_fault({thread_, route_.name}, *route_.library, status);
  return status;
}

}  // namespace memguard
