// Writes a process's totals when SIGTERM ends it, as schedulers end jobs. The thread may have been anywhere,
// in malloc or under one of our locks, so this allocates nothing and gives up on a lock that stays taken.
#include <fmt/format.h>
#include <unistd.h>

#include "analysis/core/log/format.h"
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
  // For each_key(). It takes numbers and names, and leaves out lists and objects.
  template <class Value>
  void operator()(std::string_view key, const Value& value, logs::Form form = logs::Form::plain) {
    if constexpr (std::same_as<Value, std::optional<uint64_t>>) {
      if (value) (*this)(key, *value);
    } else if constexpr (std::same_as<Value, uint64_t> || std::same_as<Value, std::string_view>) {
      if (form == logs::Form::if_set && value == Value{}) return;
      const std::string_view comma = size_ <= text_.size() && text_[size_ - 1] == '{' ? "" : ",";
      add(R"({0}"{1}":{2}{3}{2})", comma, key, std::integral<Value> ? "" : "\"", value);
    }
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

// The peaks go into the line, and what is held into `totals`.
void add_memory(Line& line, logs::Totals& totals, const Table::View& table) {
  constexpr int kMostDevices = 16;
  table.each_live([&](const Record& record) {
    if (!is_memory(record.kind) || record.kind == Kind::external) return;
    ++totals.held_count;
    totals.held_bytes += record.size;
  });
  line.add(R"(,"peaks":[)");
  int listed = 0;
  for (const auto& [ordinal, device] : table.ledger().devices()) {
    if (ordinal == kNoDevice || ++listed > kMostDevices) continue;
    const Peak peak{static_cast<uint64_t>(ordinal), device.peak, device.peak_time};
    line.add("{}{{", listed > 1 ? "," : "");
    logs::each_key(peak, line);
    line.add("}}");
  }
  line.add("]");
}

void write_totals(Runtime& runtime) {
  persist([&] {
    return runtime.reporter.try_each_unlogged([&](const SiteLabel& site, uint64_t count) {
      Line line(runtime.log, "repeats");
      const logs::Label label = label_of(site, count);
      each_key(label, line);
      line.write(runtime.log);
    });
  });
  std::optional<CallCounts> calls;
  persist([&] { return (calls = runtime.try_call_counts()).has_value(); });
  logs::ProcessEnd end = counts_at_end(calls.value_or(CallCounts{}), runtime.reporter.counts_without_lock());
  end.signal = "SIGTERM";
  Line line(runtime.log, "summary");
  persist([&] {
    const std::optional<Table::View> table = runtime.table.try_view();
    if (table) add_memory(line, end.totals, *table);
    return table.has_value();
  });
  each_key(end, line);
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
