#include "interpose/races/marks.h"

#include <sys/mman.h>

namespace memguard {

uint64_t Marks::interval_in_cycles(uint64_t now) {
  if (interval_ != 0) return interval_;
  const std::chrono::duration<double> passed = std::chrono::steady_clock::now() - first_time_;
  const double intervals = std::max(passed / kInterval, 1.0);
  const auto interval = static_cast<uint64_t>(static_cast<double>(now - first_cycles_) / intervals);
  if (intervals > 50) interval_ = interval;
  return interval;
}

// The page is memguard's own, and only registered, so that it can still be read when its context has ended.
bool Marks::connect(StreamState& state, const Stream& stream) {
  const Handle context = schedule_.owner_of(state.id);
  const std::lock_guard lock(mutex_);
  auto known = pages_.find(context);
  if (known == pages_.end()) {
    if (spare_.empty()) {
      void* made = mmap(nullptr, kPageSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (made == MAP_FAILED) return false;
      madvise(made, kPageSize, MADV_DONTFORK);  // or a fork could leave the GPU with the child's copy
      spare_.push_back(static_cast<uint32_t*>(made));
    }
    const Visiting visiting(backend_.actions, stream);
    if (!visiting) return false;
    const Page page{spare_.back(), backend_.actions.share_pages(spare_.back(), kPageSize)};
    spare_.pop_back();
    known = pages_.emplace(context, page).first;
  }
  if (known->second.on_device == 0) return false;
  state.mark_on_device = known->second.on_device + state.id * kLine;
  state.mark = known->second.words + state.id * kLine / sizeof(uint32_t);
  return true;
}

void Marks::place(StreamState& state, Stream stream) {
  if (!state.try_hold()) return;
  const std::unique_ptr<StreamState, void (*)(StreamState*)> held(&state,
                                                                  [](StreamState* own) { own->release(); });
  place_held(state, stream);
}

void Marks::place_held(StreamState& state, const Stream& stream) {
  // Marks take room in the stream's queue, which a program may rely on to hold its work until it opens a
  // gate.
  constexpr unsigned kMostWhileStill = 128;
  const uint64_t now = cycles();
  state.next_mark_time = now + interval_in_cycles(now);
  state.set(StreamState::kMayBeStalled, false);
  const Tick tick = state.tick;
  const Tick done = state.done();
  if (std::exchange(state.done_at_last_mark, done) != done) state.marks_since_it_moved = 0;
  if (done >= tick || !backend_.traits.has_marks || state.marks_since_it_moved == kMostWhileStill ||
      backend_.questions.is_capturing(stream) || (state.mark == nullptr && !connect(state, stream)))
    return;
  ++state.marks_since_it_moved;
  state.last_mark = tick;
  if (backend_.actions.write_mark(stream, state.mark_on_device, static_cast<uint32_t>(tick)) == 0)
    state.note_mark(tick);
}

void Marks::context_ended(Handle context) {
  const std::lock_guard lock(mutex_);
  const auto page = pages_.extract(context);
  if (page) spare_.push_back(page.mapped().words);
}

}  // namespace memguard
