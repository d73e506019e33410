#include "interpose/deep/zones.h"

#include <cstdlib>
#include <thread>

namespace memguard {
namespace {

constinit std::atomic<Library*> g_painter{nullptr};

// The stream's context is current, and nothing can spoil a capture. False for a stream under capture.
class Visiting {
 public:
  Visiting(Actions& actions, const Stream& stream) : actions_(actions), visit_(actions.enter(stream)) {}
  Visiting(const Visiting&) = delete;
  Visiting& operator=(const Visiting&) = delete;
  ~Visiting() {
    if (visit_) actions_.leave(*visit_);
  }
  explicit operator bool() const { return visit_ && !visit_->capture; }
  Handle owner() const { return visit_ ? visit_->owner : 0; }

 private:
  Actions& actions_;
  std::optional<Actions::Visit> visit_;
};

// The two rows of a fill, whose pitch may be more than the driver takes.
Status issue_rows(Actions& actions, const Transfer& fill) {
  if (fill.destination.pitch <= INT32_MAX) return actions.issue(fill);
  Transfer row = fill;
  row.destination.pitch = kZone;
  row.extent = {kZone};
  if (const Status status = actions.issue(row)) return status;
  row.destination.base += fill.destination.pitch;
  return actions.issue(row);
}

// For a driver that cannot compile the kernel.
Status ask_by_copies(Actions& actions, const ZoneQuestion& question, const Stream& stream) {
  const auto fetch = [&](Address zone, Size offset) {
    return actions.issue({{question.answer + offset, Claim::host}, {zone, Claim::device}, {kZone}, stream});
  };
  if (const Status status = fetch(question.before, 0)) return status;
  if (const Status status = fetch(question.after, kZone)) return status;
  return actions.issue({.destination = {question.answer + sizeof(ZoneBytes), Claim::host, sizeof(uint32_t)},
                        .extent = {sizeof(uint32_t)},
                        .stream = stream,
                        .fill = {ZoneAnswer::kSeeBytes, sizeof(uint32_t)}});
}

}  // namespace

Zones& Zones::of(Runtime& runtime, Library& library) {
  static constinit std::array<PerProcess<Zones>, 2> all;
  return all[static_cast<size_t>(library.backend(runtime).traits.vendor)].get(runtime, library);
}

Zones::Zones(Runtime& runtime, Library& library)
    : runtime_(runtime),
      library_(library),
      backend_(library.backend(runtime)),
      ordering_(Ordering::of(runtime, backend_)) {}

// The first call makes the station, in the current context. The handle is 0 if that has failed.
Stream Zones::own_stream(Handle context) {
  const auto known = [&]() -> std::optional<Handle> {
    const std::lock_guard lock(mutex_);
    const auto found = stations_.find(context);
    return found != stations_.end() ? std::optional(found->second.stream) : std::nullopt;
  };
  if (const std::optional<Handle> stream = known()) return {*stream, false};
  const std::lock_guard making(making_mutex_);
  if (const std::optional<Handle> stream = known()) return {*stream, false};
  Actions& actions = backend_.actions;
  const InContext current(actions, context);
  Station station;
  if (auto* answers = static_cast<ZoneAnswer*>(
          pointer_to(actions.allocate_scratch(Staging::through_host, kAnswers * sizeof(ZoneAnswer))))) {
    for (size_t i = kAnswers; i-- > 0;) station.unused.push_back(&answers[i]);
    station.stream = actions.create_stream();
    actions.load_zone_kernel();
  }
  // It runs before the runtime's own handlers, which were set earlier.
  std::call_once(exit_handler_, [&] {
    g_painter = &library_;
    std::atexit(at_exit);
  });
  const std::lock_guard lock(mutex_);
  return {stations_.emplace(context, std::move(station)).first->second.stream, false};
}

// Even this stream may share a queue with one that waits for the host.
bool Zones::finish(const Stream& own) {
  const auto end = std::chrono::steady_clock::now() + Waits::kLongest;
  std::optional<bool> busy;
  while ((busy = backend_.questions.is_busy(own)) == true && std::chrono::steady_clock::now() < end)
    std::this_thread::yield();
  return busy == false;
}

void Zones::paint(ThreadState& thread, const Record& allocation, const Stream& stream) {
  const Visiting visiting(backend_.actions, stream);
  // A pool may lie on the host or on another device, which a kernel need not be able to reach.
  if (!visiting || allocation.device != backend_.questions.device_of(stream)) return;
  const Stream own = own_stream(visiting.owner());
  uint64_t key = 0;
  StreamState* state = stream.blocking ? nullptr : ordering_.state_of(thread, stream, key);
  const Transfer fill{.destination = {allocation.address - kZone, Claim::device, kZone + allocation.size},
                      .extent = {kZone, 2},
                      .stream = state != nullptr ? stream : own,
                      .fill = {zone_pattern(allocation.serial), 1}};
  if (own.handle == 0 || issue_rows(backend_.actions, fill) != 0) return;
  auto zoned = std::make_shared<Zoned>(Zoned{allocation, visiting.owner()});
  if (state != nullptr) {
    zoned->stream = state->id;
    zoned->painted = ordering_.schedule.catch_up(*state) ? 0 : ordering_.schedule.queue(*state, key, {}, {});
  }
  if (state != nullptr ? zoned->painted == 0 : !finish(own)) return;
  const std::lock_guard lock(mutex_);
  allocations_[allocation.address] = std::move(zoned);
}

bool Zones::is_painted(const Zoned& allocation, const StreamState* stream) {
  return allocation.painted == 0 ||
         ordering_.schedule.is_after(stream, allocation.stream, allocation.painted);
}

void Zones::ask(std::vector<Check> checks, const Stream& stream, uint64_t key) {
  if (checks.empty()) return;
  const Visiting visiting(backend_.actions, stream);
  if (!visiting) return;
  std::vector<ZoneQuestion> questions;
  questions.reserve(checks.size());
  {
    const std::lock_guard lock(mutex_);
    const auto station = stations_.find(visiting.owner());
    if (station == stations_.end() || endings_ != 0) return;
    std::vector<ZoneAnswer*>& unused = station->second.unused;
    for (Check& check : checks) {
      const Record& record = check.allocation->record;
      if (check.allocation->context != visiting.owner() || unused.empty()) continue;
      check.answer = unused.back();
      unused.pop_back();
      check.answer->state.store(ZoneAnswer::kPending, std::memory_order_relaxed);
      questions.push_back({record.address - kZone, record.range().end, address_of(check.answer),
                           zone_pattern(record.serial)});
      station->second.pending[key].push_back(std::move(check));
    }
  }
  for (const ZoneQuestion& question :
       std::span(questions).subspan(backend_.actions.ask_zone_kernel(questions, stream))) {
    if (ask_by_copies(backend_.actions, question, stream) != 0)
      static_cast<ZoneAnswer*>(pointer_to(question.answer))->state = ZoneAnswer::kWhole;
  }
}

// All are of one context.
void Zones::ask_now(ThreadState& thread, std::vector<Check> checks) {
  if (checks.empty()) return;
  const Stream own = own_stream(checks[0].allocation->context);
  if (const Visiting visiting(backend_.actions, own); visiting && own.handle != 0) {
    collect(thread);
    ask(std::move(checks), own, own.handle);
    finish(own);
  }
  collect(thread);
}

void Zones::check_after(ThreadState& thread, const deep::Queued& work) {
  std::vector<Check> checks;
  {
    const std::lock_guard lock(mutex_);
    const uint64_t number = ++last_number_;
    for (const MemoryAccess& access : work.accesses.all()) {
      const auto found = allocations_.find(thread.ranges.find(*thread.table, access.address).range.begin);
      if (found == allocations_.end() || std::exchange(found->second->asked_with, number) == number) continue;
      checks.push_back({found->second, number, Overrun::Found::after_launch, work.issuer, {}, work.nodes});
    }
  }
  std::erase_if(checks, [&](const Check& check) { return !is_painted(*check.allocation, &work.stream); });
  const StreamName name = ordering_.name_of(thread, work.handle);
  for (Check& check : checks) check.stream = name;
  ask(std::move(checks), work.handle, name.key());
  collect(thread, name.key());
}

void Zones::check_before_free(ThreadState& thread, Address address, const Stream& stream,
                              const Issuer& issuer) {
  std::unique_lock lock(mutex_);
  auto entry = allocations_.extract(address);
  if (!entry) return;
  const Check check{std::move(entry.mapped()), ++last_number_, Overrun::Found::at_free, issuer};
  lock.unlock();
  const Zoned& allocation = *check.allocation;
  if (!stream.blocking) {
    uint64_t key = 0;
    const StreamState* state = ordering_.state_of(thread, stream, key);
    if (state != nullptr && is_painted(allocation, state)) ask({check}, stream, key);
    return;
  }
  if (allocation.record.kind != Kind::pool) {
    // The free is about to wait in the same way, but may do so beside a capture.
    const InContext current(backend_.actions, allocation.context);
    if (runtime_.open_captures == 0 && current.status() == 0) backend_.actions.synchronize_context();
  }
  if (is_painted(allocation, nullptr)) ask_now(thread, {check});
}

// With a context of 0, in all. Every allocation's zones are looked at, since kernels also find pointers in
// memory.
void Zones::check_all(ThreadState& thread, Handle context, const Issuer& issuer) {
  std::map<Handle, std::vector<Check>> by_context;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [address, allocation] : allocations_) {
      if (context == 0 || allocation->context == context)
        by_context[allocation->context].push_back(
            {allocation, ++last_number_, Overrun::Found::at_end, issuer});
    }
    if (context != 0 ? !stations_.contains(context) : stations_.empty()) return;
  }
  for (const auto& [stream, tick] : ordering_.schedule.unfinished(context)) {
    if (ordering_.waits.wait(thread, stream, tick) != Waits::Answer::done) break;
  }
  collect(thread);
  for (auto& [owner, checks] : by_context) {
    std::erase_if(checks, [&](const Check& check) { return !is_painted(*check.allocation, nullptr); });
    for (size_t first = 0; first < checks.size(); first += kAnswers) {
      const std::span part = std::span(checks).subspan(first, std::min(kAnswers, checks.size() - first));
      ask_now(thread, {part.begin(), part.end()});
    }
  }
}

void Zones::collect(ThreadState& thread) { collect(thread, std::nullopt); }

// With a key it looks only at that stream, unless there is something to report: the first check to see a
// change must be the one that is blamed.
void Zones::collect(ThreadState& thread, std::optional<uint64_t> key) {
  std::vector<std::pair<Check, ZoneBytes>> suspects;
  const auto take = [&](Station& station, std::deque<Check>& checks) {
    for (; !checks.empty(); checks.pop_front()) {
      ZoneAnswer* answer = checks.front().answer;
      const uint32_t state = answer->state.load(std::memory_order_acquire);
      if (state == ZoneAnswer::kPending) return;
      if (state == ZoneAnswer::kSeeBytes) suspects.emplace_back(std::move(checks.front()), answer->bytes);
      station.unused.push_back(answer);
    }
  };
  std::unique_lock lock(mutex_);
  if (endings_ != 0) return;
  for (auto& [context, station] : stations_) {
    const auto own = key ? station.pending.find(*key) : station.pending.end();
    if (own != station.pending.end()) take(station, own->second);
    if (key && suspects.empty()) continue;
    for (auto& [stream, checks] : station.pending) take(station, checks);
    std::erase_if(station.pending, [](const auto& stream) { return stream.second.empty(); });
  }

  std::ranges::stable_sort(suspects, {}, [](const auto& suspect) { return suspect.first.number; });
  std::vector<Overrun> overruns;
  for (const auto& [check, bytes] : suspects) {
    Zoned& allocation = *check.allocation;
    ZoneBytes whole;
    whole.fill(zone_pattern(allocation.record.serial));
    Overrun overrun{allocation.record, check.found, check.issuer, check.stream};
    if (!find_changes(overrun, allocation.seen ? *allocation.seen : whole, bytes)) continue;
    if (check.nodes) overrun.issuer.kernel = only_user(*check.nodes, allocation.record.range());
    allocation.seen = std::make_unique<ZoneBytes>(bytes);
    overruns.push_back(overrun);
  }
  lock.unlock();
  for (const Overrun& overrun : overruns) {
    const CallSite site(thread, *overrun.issuer.call, overrun.issuer.site);
    Pipeline({site, library_, {.work = Work::overrun, .details = &overrun}}).report();
  }
}

void Zones::before_ending(ThreadState& thread, Handle context, const Issuer& issuer) {
  if (context != 0) check_all(thread, context, issuer);
  const std::lock_guard lock(mutex_);
  ++endings_;
}

void Zones::context_ended(Handle context) {
  const std::lock_guard lock(mutex_);
  stations_.erase(context);
  std::erase_if(allocations_, [&](const auto& entry) { return entry.second->context == context; });
}

void Zones::at_exit() {
  static constexpr std::string_view kExit = "exit";
  Runtime* runtime = Runtime::current();
  if (runtime == nullptr) return;
  if (const Scope scope; scope)
    shielded(*runtime, [&] { of(*runtime, *g_painter).check_all(scope.thread(), 0, {&kExit}); });
}

}  // namespace memguard
