#include "interpose/deep/watches.h"

#include <pthread.h>
#include <sys/mman.h>

#include "analysis/explain/words/parts.h"
#include "interpose/util/own_memory.h"

namespace memguard {
namespace {

bool conflicts(const Contender& copy, Range bytes, Access access) {
  return (copy.access.may_write() || access == Access::write) && copy.touches(bytes);
}

}  // namespace

// Another process or the kernel gets EFAULT from a closed page, and nothing can step in. So a page is closed
// only if the program has no other bytes there. Registered pages may hold anything beside the registration,
// and have any rights.
Range Watches::pages_for(Range bytes) {
  constexpr size_t kMostRegistrations = 4096;
  const std::optional<Record> record = copy_of(runtime_.table.view().live_at(bytes.begin));
  if (!record || (runtime_.table.sight(record->address).entry.flags & flag::kStale) != 0) return {};
  const auto whole_pages = [](Range range) {
    return Range{pages_of({0, range.begin}).end, pages_of({range.end, kLastAddress / 2}).begin};
  };
  if (record->kind == Kind::pinned) {
    const Table::View table = runtime_.table.view();
    const auto is_free = [&](Range rest) {
      bool any = false;
      each_live_in(table, rest, [&](const Table::Entry&) { any = true; });
      return rest.empty() || !any;
    };
    const Range all = pages_of(bytes);
    return whole_pages({is_free({all.begin, bytes.begin}) ? all.begin : bytes.begin,
                        is_free({bytes.end, all.end}) ? all.end : bytes.end});
  }
  const Range own = whole_pages(record->range());
  const std::lock_guard lock(mutex_);
  if (plain_registrations_.size() >= kMostRegistrations) plain_registrations_.clear();
  const auto [known, is_new] = plain_registrations_.emplace(record->serial, false);
  if (is_new && !own.empty()) {
    const std::optional<std::vector<HostMapping>> mappings = host_mappings(own);
    known->second = mappings && std::ranges::all_of(*mappings, [](const HostMapping& each) {
                      return each.access == Access::write;
                    });
  }
  return known->second ? whole_pages(bytes).clipped_to(own) : Range{};
}

void Watches::add(Library& library, const deep::Queued& work) {
  Backend& backend = library.backend(runtime_);
  Schedule& schedule = Ordering::of(runtime_, backend).schedule;
  if (!backend.traits.copies_ignore_page_rights || !schedule.is_pending(work.stream.id, work.tick) ||
      Policy::of(runtime_).ignores(Rule::host_race))
    return;
  for (const MemoryAccess& access : work.accesses.all()) {
    const Range pages = access.has(MemoryAccess::kOnHost) && access.is_known() && access.rows == 0
                            ? pages_for(access.bytes)
                            : Range{};
    const Stamp* owner = pages.empty() ? nullptr : runtime_.table.stamp_at(access.address);
    if (owner == nullptr) continue;
    g_open_watched_pages = [](Range range) {
      if (Watches* own = current()) own->drop(range);
    };
    backend.watch_cpu(library, backend.traits.vendor);
    // A child could not open them.
    static const int at_fork = pthread_atfork(
        [] {
          if (Watches* own = current()) own->drop({0, kLastAddress});
        },
        nullptr, nullptr);
    const StreamName stream = schedule.name_of(work.stream.id).value_or(StreamName{});
    const std::lock_guard lock(mutex_);
    if (at_fork != 0 || watches_.size() >= kMostWatches || gated_.contains(work.issuer.site)) return;
    watches_.push_back({&library,
                        {{access, work.accesses.rows_of(access)}, work.issuer, stream},
                        work.stream.id,
                        work.tick,
                        pages,
                        owner->end});
    ++count_;
    any_ever_ = true;
    protect(pages);
  }
}

// Gives each stretch of these pages the rights that its watches leave it.
void Watches::protect(Range pages) {
  for (Address at = pages.begin; at < pages.end;) {
    Address end = pages.end;
    const auto covers = [&](Range other) {
      if (other.end > at) end = std::min(end, other.begin > at ? other.begin : other.end);
      return other.contains(at);
    };
    int rights = PROT_READ | PROT_WRITE;
    for (const Watch& watch : watches_) {
      if (covers(watch.pages)) rights &= watch.copy.access.may_write() ? PROT_NONE : PROT_READ;
    }
    for (const auto& [holder, held] : holds_) {
      if (covers(held)) rights = PROT_READ | PROT_WRITE;
    }
    mprotect(pointer_to(at), end - at, rights);
    at = end;
  }
}

void Watches::drop_if(FunctionRef<bool(const Watch&)> done) {
  for (auto watch = watches_.begin(); watch != watches_.end();) {
    if (!done(*watch)) {
      ++watch;
      continue;
    }
    const Range pages = watch->pages;
    const Access left = watch->copy.access.may_write() ? Access::none : Access::read;
    const bool stale = (runtime_.table.sight(watch->copy.access.bytes.begin).entry.flags & flag::kStale) != 0;
    watch = watches_.erase(watch);
    --count_;
    if (!stale) protect(pages);
    // The program has unmapped some, and may have mapped others there.
    for (const HostMapping& mapping :
         (stale ? host_mappings(pages) : std::nullopt).value_or(std::vector<HostMapping>{})) {
      if (mapping.access == left) protect(mapping.range.clipped_to(pages));
    }
    ++openings_;
  }
}

void Watches::drop_finished() {
  if (count_ == 0) return;
  const std::lock_guard lock(mutex_);
  drop_if(
      [&](const Watch& watch) { return !ordering_of(watch).schedule.is_pending(watch.stream, watch.tick); });
}

void Watches::drop(Range range) {
  if (count_ == 0) return;
  const std::lock_guard lock(mutex_);
  drop_if([&](const Watch& watch) { return watch.pages.intersects(range); });
}

bool Watches::settle(ThreadState& thread, Range bytes, Access access, const std::string_view* call,
                     FunctionRef<StackId()> stack) {
  std::vector<Watch> racing;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::copy_if(watches_, std::back_inserter(racing),
                         [&](const Watch& watch) { return conflicts(watch.copy, bytes, access); });
  }
  // A wait for the newest copy of a stream settles its older ones too.
  for (auto watch = racing.rbegin(); watch != racing.rend(); ++watch) {
    Ordering& ordering = ordering_of(*watch);
    if (!ordering.schedule.is_pending(watch->stream, watch->tick)) continue;
    const MemoryAccess cpu{bytes, bytes.begin, 0, 0,
                           access == Access::write ? MemoryAccess::How::write : MemoryAccess::How::read};
    const StackId site = stack();
    const Races::Outcome outcome = ordering.races.settle(
        {{thread, *call, site}, *watch->library},
        {Cause::cpu_under_copy, watch->copy, {{cpu}, {call, nullptr, site}}, watch->stream, watch->tick});
    if (outcome.is_race || outcome.given_up) ordering.uploads.forget(watch->copy.access.bytes);
    const std::lock_guard lock(mutex_);
    if (outcome.given_up) gated_.insert(watch->copy.issuer.site);
  }
  if (racing.empty()) return false;
  const std::lock_guard lock(mutex_);
  drop_if([&](const Watch& watch) { return conflicts(watch.copy, bytes, access); });
  return true;
}

bool Watches::ends_within(Range vector) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(watches_, [&](const Watch& watch) {
    const Address end = watch.copy.access.bytes.end;
    return vector.contains(end) && end < watch.allocation_end;
  });
}

bool Watches::hold(const void* holder, Range bytes) {
  const Range pages = pages_of(bytes);
  const std::lock_guard lock(mutex_);
  holds_.emplace_back(holder, pages);
  bool any = false;
  for (Watch& watch : watches_) {
    if (!watch.pages.intersects(pages)) continue;
    any = true;
    ++watch.holds;
    protect(watch.pages.clipped_to(pages));
  }
  if (any) drop_if([](const Watch& watch) { return watch.holds > kMostHolds; });
  return any;
}

void Watches::release(const void* holder) {
  const std::lock_guard lock(mutex_);
  for (auto hold = holds_.begin(); hold != holds_.end();) {
    if (hold->first != holder) {
      ++hold;
      continue;
    }
    const Range pages = hold->second;
    hold = holds_.erase(hold);
    for (const Watch& watch : watches_) {
      if (watch.pages.intersects(pages)) protect(watch.pages.clipped_to(pages));
    }
  }
}

}  // namespace memguard
