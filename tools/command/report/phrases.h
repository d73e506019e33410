// The phrases that every format shares. They may hold text from a log, so each format escapes them.
#pragma once

#include <string>
#include <vector>

#include "analysis/logs/summary.h"

namespace memguard::command {

// "12,800".
std::string grouped(uint64_t number);
// "12,800 times", "1 time".
std::string counted(uint64_t number, std::string_view singular, std::string_view plural = {});
// Exact where that is short, as in "528 B" and "12 MiB"; otherwise "33.9 MiB".
std::string short_size(uint64_t bytes);
// "2026-03-01 04:12:09 UTC", from microseconds since 1970.
std::string time_text(uint64_t time);

// "rank 3 (pid 4121 on node7)".
std::string process_text(const logs::Process& process);
// "ranks 0-63", "pid 4121", "5 processes".
std::string processes_text(const logs::Summary& summary, const logs::ProcessSet& set);
// "ranks 0-63, 12,800 times".
std::string spread_text(const logs::Summary& summary, const logs::Site& site);
// "3 findings at 2 sites in 1 process: 2 refused, 1 fixed; waited 12 ms for queued work".
std::string headline(const logs::Summary& summary);
// What was not checked, in sentences. Most matter only where nothing was found.
std::vector<std::string> unchecked_lines(const logs::Summary& summary);
// "12 copies, 1 fill, 3 allocations and 3 frees".
std::string calls_text(const logs::Totals& totals);

// "killed, crashed or still running", "ended by SIGTERM"; empty after a clean exit.
std::string fate_text(const logs::Process& process);
// "3 allocations, never freed before a reset".
std::string holding_text(const logs::Held& held);
// "6 MiB in 3 ranges, not counting reservations".
std::string held_text(const logs::Summary& summary);

// "120 blocks", "cached by a pool".
std::string holder_text(const Holder& holder);
// "device 0", "host".
std::string device_text(std::optional<uint64_t> device);
// "cuMemAlloc of 2 GiB failed on device 0, 3 times; 12 MiB of 80 GiB were free".
std::string shortage_text(const Shortage& shortage, uint64_t count);

// "inlined", "binary has changed", or nothing.
std::string_view frame_remark(const Frame& frame);
Stack python_part(const Stack& stack);
Stack native_part(const Stack& stack, bool full = false);
// Without the C library's start-up frames at its end.
Stack without_startup(Stack stack);

// "reserved", "mapped", "allocated", and so on.
std::string_view made_verb(std::string_view kind);
std::string_view ended_verb(const logs::Range& range);
// "3 mappings", "1 plain allocation".
std::string kind_text(std::string_view kind, uint64_t count);

// Ranges that differ only in their place and size.
struct RangeGroup {
  const logs::Range* first;
  uint64_t count;
  uint64_t bytes;
};
// The oldest first.
std::vector<RangeGroup> history(const std::vector<logs::Range>& ranges);
// "3 mappings, 6 MiB from 0x7f40a0000000, device 0, read-write".
std::string group_text(const RangeGroup& group);
// "4 MiB into a reservation, 12 MiB at 0x7f40a0000000, live".
std::string sighting_text(const logs::Range& range, uint64_t address);

}  // namespace memguard::command
