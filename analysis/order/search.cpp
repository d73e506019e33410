// Holds a command against the pending work of the streams that have stamped the same blocks.
#include "analysis/order/schedule.h"

namespace memguard {

using How = MemoryAccess::How;
using Next = AccessIndex::Next;

namespace {

// Those that another stream's may meet, of the commands after one tick and up to another.
template <class Visit>
void each_queued(StreamState& stream, Tick after, Tick last, const Visit& visit) {
  for (Tick tick = std::max(after + 1, stream.oldest()); tick <= last; ++tick) {
    const Command& command = stream[tick];
    for (const MemoryAccess& access : command.accesses()) {
      if (!access.bytes.empty() && access.how != How::end && !command.has(Command::kFailed))
        visit(tick, command, access);
    }
  }
}

}  // namespace

void Schedule::outline(StreamState& stream) {
  const std::lock_guard lock(stream.lock);
  const Tick done = retired(stream);
  Outline& outline = outlines_[stream.id];
  if (stream.outlined <= std::max(done, stream.indexed)) outline = {};
  each_queued(stream, std::max(stream.outlined, done), stream.tick,
              [&](Tick, const Command&, const MemoryAccess& access) { outline.add(access); });
  stream.outlined = stream.tick;
  stream.close_room();
  outlined_ |= stream.bit;
  with_news_ &= ~stream.bit;
  with_opaque_ = (with_opaque_ & ~stream.bit) | (stream.last_opaque > done ? stream.bit : 0);
}

// Each access is added once at most, and only if a search comes near its stream's while it is pending.
void Schedule::index(StreamState& stream) {
  constexpr size_t kFirstSweep = 1 << 10;
  constexpr size_t kMostItems = 1 << 17;
  if (index_.size() >= std::max(next_sweep_, kFirstSweep)) {
    const bool full = index_.size() >= kMostItems;
    index_.each(AccessIndex::kAll, {0, kLastAddress}, [&](const AccessIndex::Item& item) {
      return full || item.tick <= retired(*streams_[item.stream]) ? Next::erase : Next::keep;
    });
    next_sweep_ = std::min(2 * index_.size(), kMostItems);
  }
  const std::lock_guard lock(stream.lock);
  const auto add = [&](Tick tick, const Command& command, const MemoryAccess& access) {
    index_.add({{access, stream.rows_of(tick, access), command.kernel, command.has(Command::kOpaque)},
                command.issuer(),
                command.serial,
                tick,
                stream.id,
                !command.has(Command::kUnjudged)});
  };
  each_queued(stream, std::max(stream.indexed, retired(stream)), stream.outlined, add);
  stream.indexed = stream.outlined;
  outlined_ &= ~stream.bit;
}

template <class Visit>
void Schedule::each_access(StreamSet streams, unsigned kinds, Range range, const Visit& visit) {
  each_stream(streams & outlined_, [&](StreamId id) {
    if (outlines_[id].may_have(kinds, range)) index(*streams_[id]);
  });
  index_.each(kinds, range, visit);
}

// One command's search, under the schedule's lock.
class Schedule::Search {
 public:
  Search(Schedule& schedule, const StreamState* own, const Command& command, StreamSet rivals)
      : schedule_(schedule), own_(own), command_(command) {
    // Those without new work need no look. A few get one in turn, since they may be idle.
    constexpr int kInTurn = 4;
    const int turn = static_cast<int>(kInTurn * schedule.searches_++ % kFollowedStreams);
    StreamSet others = std::rotr(rivals, turn);
    for (int i = 0; i < kInTurn; ++i) others &= others - 1;
    searched_ = std::rotl(others, turn) & ~(schedule.with_news_ | schedule.with_opaque_);
    each_stream(rivals & ~searched_, [&](StreamId id) { sort_rival(id); });
  }

  void add(const Contender& later) {
    const MemoryAccess& access = later.access;
    Stamp* stamp = access.bytes.empty() ? nullptr : schedule_.table_.stamp_at(access.address);
    if (stamp == nullptr) return;
    Stamp* pool = stamp->pool;
    stamp->part(idle_, true);
    if (pool != nullptr) pool->part(idle_, true);
    if (searched_ == 0) return;

    later_ = &later;
    block_serial_ =
        pool != nullptr && access.has(MemoryAccess::kInBlock) ? stamp->serial : Relaxed<uint64_t>();
    allocation_serial_ = (pool != nullptr ? pool : stamp)->serial;
    keeps_base_ =
        access.how == How::end && schedule_.table_.view().is_partly_mapped(access.address, access.bytes);
    met_ = 0;
    is_mail_ = false;
    candidates_.clear();
    const Range place = AccessIndex::place_of(access);
    const unsigned kinds =
        access.may_write() ? AccessIndex::kAll : AccessIndex::kWrites | AccessIndex::kPointers;
    schedule_.each_access(searched_, kinds, place, [&](const AccessIndex::Item& item) { return meet(item); });
    if (place.contains(stamp->range())) stamp->part(searched_ & ~met_, access.may_write());
    if (pool == nullptr && !place.contains(stamp->range()) &&
        (access.has(MemoryAccess::kAwaited) || (access.how == How::write && with_opaque_ != 0)))
      meet_pointers_into(stamp->range());
    if (is_mail_) return;
    for (const Hazard& hazard : candidates_) keep(found, hazard);
  }

  std::vector<Hazard> found;
  StreamSet signals = 0;

 private:
  Tick ordered(StreamId id) const { return own_ != nullptr ? own_->clock[id] : 0; }

  [[gnu::always_inline]] void sort_rival(StreamId id) {
    StreamState& rival = schedule_[id];
    const Tick tick = rival.tick;
    const Tick retired = schedule_.retired(rival);
    if (tick <= retired) {
      idle_ |= rival.bit;
    } else if (tick > ordered(id)) {
      if (rival.outlined != tick) schedule_.outline(rival);
      searched_ |= rival.bit;
      if (rival.last_opaque > retired) with_opaque_ |= rival.bit;
    }
  }

  // A download has yet to prove its fault, so any other hazard comes first; and then the newest.
  static void keep(std::vector<Hazard>& best, const Hazard& hazard) {
    const auto rank = [](const Hazard& each) {
      return std::tuple(each.cause != Cause::download_too_early, each.tick, each.is_certain());
    };
    const auto old = std::ranges::find(best, hazard.stream, &Hazard::stream);
    if (old == best.end()) return best.push_back(hazard);
    if (rank(hazard) > rank(*old)) *old = hazard;
  }

  // Where there are too many to look at, any of them may be a kernel that waits for this write.
  void meet_pointers_into(Range allocation) {
    constexpr size_t kMostPointers = 256;
    size_t count = 0;
    schedule_.each_access(searched_, AccessIndex::kPointers, allocation, [&](const AccessIndex::Item& item) {
      if (is_mail_ || ++count > kMostPointers) return Next::stop;
      return meet(item);
    });
    is_mail_ = is_mail_ || (count > kMostPointers && later_->access.how == How::write);
  }

  Next meet(const AccessIndex::Item& item) {
    const StreamState& rival = schedule_[item.stream];
    if (item.tick <= schedule_.retired(rival)) return Next::erase;
    // Memory that has ended says nothing of its addresses' next life.
    if ((searched_ & rival.bit) == 0 || item.serial < allocation_serial_) return Next::keep;
    met_ |= rival.bit;
    if (item.tick <= ordered(item.stream)) return Next::keep;

    const Contender& earlier = item.contender;
    const bool reused = earlier.access.has(MemoryAccess::kInBlock) && item.serial < block_serial_;
    if (!reused && may_signal(earlier)) signals |= rival.bit;
    // Kernels whose arguments cannot be read may have been given the same flag.
    const bool unread = own_ != nullptr && rival.last_unread >= item.tick && own_->last_unread > own_->done();
    // A paged cache's kernels are given its base, whichever pages they use.
    const bool is_base =
        keeps_base_ && !earlier.access.is_known() && !earlier.access.has(MemoryAccess::kInBlock);
    if (!item.judged || item.tick <= rival.presumed || unread || is_base) return Next::keep;
    if (const std::optional<Cause> cause = conflict(earlier, *later_, reused)) {
      keep(candidates_, {*cause,
                         {earlier, item.issuer, rival.name},
                         {*later_, command_.issuer(), own_ != nullptr ? own_->name : StreamName{}},
                         item.stream,
                         item.tick});
    }
    return Next::keep;
  }

  bool may_signal(const Contender& earlier) {
    const MemoryAccess& old = earlier.access;
    const MemoryAccess& now = later_->access;
    const bool was_given = earlier.opaque && !old.is_known();
    if (was_given && now.how == How::write) return is_mail_ = true;
    if (!later_->opaque || now.is_known()) return false;
    return was_given ? old.address == now.address && (old.may_write() || now.may_write())
                     : old.how == How::write && old.bytes.size() <= kFlagSize;
  }

  Schedule& schedule_;
  const StreamState* own_;
  const Command& command_;
  StreamSet idle_ = 0;
  StreamSet searched_ = 0;
  StreamSet with_opaque_ = 0;

  // Of the access that is being added.
  const Contender* later_ = nullptr;
  uint64_t block_serial_ = 0;
  uint64_t allocation_serial_ = 0;
  StreamSet met_ = 0;
  bool keeps_base_ = false;  // it unmaps only a part of its reservation
  bool is_mail_ = false;     // a pending opaque kernel may be waiting for it
  std::vector<Hazard> candidates_;
};

std::vector<Hazard> Schedule::hazards(StreamState* stream, const Command& command, const AccessList& accesses,
                                      StreamSet& signals) {
  const std::lock_guard lock(mutex_);
  Search search(*this, stream, command, accesses.rivals());
  for (const MemoryAccess& access : accesses.all())
    search.add({access, accesses.rows_of(access), command.kernel, command.has(Command::kOpaque)});
  signals = search.signals;
  return std::move(search.found);
}

bool Schedule::may_be_written(const Stamp& stamp, Range bytes) {
  const StreamSet writers = stamp.writers.load(std::memory_order_relaxed);
  if (waiting_unseen_ != 0 || writers == 0) return waiting_unseen_ != 0;
  const std::lock_guard lock(mutex_);
  each_stream(writers, [&](StreamId id) { outline(*streams_[id]); });
  const auto any_writes = [&](unsigned kinds, Range range) {
    bool found = false;
    each_access(writers, kinds, range, [&](const AccessIndex::Item& item) {
      if (item.tick <= retired(*streams_[item.stream])) return Next::erase;
      found = item.contender.access.may_write();
      return found ? Next::stop : Next::keep;
    });
    return found;
  };
  if (any_writes(AccessIndex::kWrites, bytes) || any_writes(AccessIndex::kPointers, stamp.range()))
    return true;
  if (!any_writes(AccessIndex::kWrites, stamp.range())) stamp.writers &= ~writers;
  return false;
}

}  // namespace memguard
