// Writes a process's totals when SIGTERM ends it, as schedulers end jobs. The thread may have been anywhere,
// in malloc or under one of our locks, so this allocates nothing and gives up on a lock that stays taken.
#include <fmt/format.h>
#include <unistd.h>

#include "analysis/core/log_format.h"
#include "interpose/attach/signals.h"
#include "interpose/process/exit_summary.h"

namespace memguard {
namespace {

class Line {
 public:
  // JsonWriter allocates. The names that go into these lines need no escapes.
  Line(const Log& log, std::string_view type) {
    add(R"({{"v":{},"type":"{}",{},"time":{})", kLogVersion, type, log.identity(), microseconds_now());
  }
  template <class... Values>
  void add(fmt::format_string<const Values&...> format, const Values&... values) {
    size_ += fmt::format_to_n(text_.data() + std::min(size_, text_.size()),
                              text_.size() - std::min(size_, text_.size()), format, values...)
                 .size;
  }
  void write(Log& log) {
    add("}}\n");
    if (size_ <= text_.size()) log.record_in_handler({text_.data(), size_});
  }

 private:
  std::array<char, 2048> text_{};
  size_t size_ = 0;
};

void pause_briefly() {
  const timespec millisecond{.tv_nsec = 1'000'000};
  nanosleep(&millisecond, nullptr);
}

// Another thread lets go of a lock soon. This one never will.
void persist(FunctionRef<bool()> attempt) {
  for (int left = 50; left > 0 && !attempt(); --left) pause_briefly();
}

void add_memory(Line& line, const Table::View& table) {
  constexpr int kMostDevices = 16;
  uint64_t count = 0;
  Size bytes = 0;
  table.each_live([&](const Record& record) {
    if (!is_memory(record.kind) || record.kind == Kind::external) return;
    ++count;
    bytes += record.size;
  });
  line.add(R"(,"held_count":{},"held_bytes":{},"peaks":[)", count, bytes);
  int listed = 0;
  for (const auto& [ordinal, device] : table.ledger().devices()) {
    if (ordinal == kNoDevice || ++listed > kMostDevices) continue;
    line.add(R"({}{{"device":{},"bytes":{},"time":{}}})", listed > 1 ? "," : "", ordinal, device.peak,
             device.peak_time);
  }
  line.add("]");
}

void write_totals(Runtime& runtime) {
  persist([&] {
    return runtime.reporter.try_each_unlogged([&](const SiteLabel& site, uint64_t count) {
      Line line(runtime.log, "repeats");
      line.add(R"(,"rule":"{}","action":"{}","call":"{}","site":{},"count":{})", name(site.rule),
               name(site.outcome), site.call, site.number, count);
      line.write(runtime.log);
    });
  });
  Line line(runtime.log, "summary");
  line.add(R"(,"signal":"SIGTERM")");
  persist([&] {
    const std::optional<CallCounts> calls = runtime.try_call_counts();
    if (calls)
      line.add(R"(,"copies":{},"fills":{},"allocations":{},"frees":{})", calls->copies, calls->fills,
               calls->allocations, calls->frees);
    return calls.has_value();
  });
  const FindingCounts findings = runtime.reporter.counts_without_lock();
  for (size_t i = 0; i < kOutcomeNames.size(); ++i)
    line.add(R"(,"{}":{})", kOutcomeNames[i], findings.by_outcome[i]);
  line.add(R"(,"suppressed":{})", findings.suppressed);
  persist([&] {
    const std::optional<Table::View> table = runtime.table.try_view();
    if (table) add_memory(line, *table);
    return table.has_value();
  });
  line.write(runtime.log);
}

// It is the handler only while the program leaves SIGTERM its default action.
void on_termination(int signal, siginfo_t*, void*) {
  static constinit std::atomic<bool> writing{false};
  const SignalsBlocked blocked;
  Runtime* runtime = Runtime::current();
  if (runtime != nullptr && runtime->process.pid == getpid()) {
    // A launcher and a scheduler may each send one, and another thread gets the second.
    if (writing.exchange(true)) {
      for (int left = 1000; left > 0; --left) pause_briefly();
    } else if (runtime->log.has_file() && !runtime->summed_up.exchange(true)) {
      write_totals(*runtime);
    }
  }
  die_now(signal);
}

}  // namespace

// The kernel keeps the default action from a container's first process, but not a handler's signal.
void keep_totals_at_termination() {
  if (getpid() != 1) take_signal(SIGTERM, on_termination);
}

}  // namespace memguard
