// What a log says, as plain values. docs/log-format.md describes each field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analysis/core/memory_use.h"
#include "analysis/core/transfer.h"

namespace memguard::logs {

struct End {
  uint64_t base = 0;
  uint64_t first = 0;
  uint64_t pitch = 0;
  uint64_t slice_pitch = 0;
  std::string claimed;
  std::string memory;
};

struct Transfer {
  Extent shape;
  std::optional<End> source;  // absent for a fill
  End destination;
};

struct Range {
  std::string kind;
  uint64_t address = 0;
  uint64_t size = 0;
  std::string state;
  uint64_t serial = 0;
  std::string side;
  std::optional<uint64_t> device;
  std::string access;
  uint64_t pitch = 0;
  std::optional<uint64_t> owner_pid;
  Stack made;
  Stack ended;

  bool live() const { return state == "live"; }
  // A handle's "address" is only its name.
  bool has_addresses() const { return kind != "handle"; }
  bool contains(uint64_t byte) const { return has_addresses() && byte >= address && byte - address < size; }
};

struct Piece {
  std::string step;
  Extent shape;
  std::optional<uint64_t> source;
  std::optional<uint64_t> destination;
};

struct Failure {
  std::string call;
  int64_t result = 0;
  Stack stack;
};

// A piece of queued work: one side of a race, or a launch that was in flight.
struct Work {
  std::string call;
  std::string kernel;
  std::string stream;
  std::string use;
  std::optional<uint64_t> address;
  uint64_t size = 0;
  Stack stack;
};

struct Race {
  bool learned = false;
  uint64_t waited_us = 0;
  Work earlier;
  Work later;
  bool latent = false;
};

struct Fault {
  std::string rests_on;
  std::string access;
  std::vector<Work> launches;  // the likely one first, if the finding names a kernel
};

// What the first finding from a site adds.
struct Detail {
  std::vector<std::string> message;
  Stack stack;
  Stack python;
  std::string runtime_call;
  std::optional<int64_t> result;
  std::optional<uint64_t> address;
  std::optional<Transfer> transfer;
  std::vector<Range> ranges;
  uint64_t ranges_omitted = 0;
  std::vector<Piece> pieces;
  uint64_t piece_count = 0;
  std::optional<Failure> earlier_failure;
  std::string kernel;
  std::optional<Race> race;
  std::optional<Fault> fault;

  // Those of the race and the fault.
  std::vector<Stack*> work_stacks();
};

struct Held {
  std::string kind;
  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t address = 0;
  Stack made;
  bool reset = false;  // never freed, but ended with its context
};

struct Totals {
  uint64_t copies = 0;
  uint64_t fills = 0;
  uint64_t allocations = 0;
  uint64_t frees = 0;
  uint64_t suppressed = 0;
  uint64_t held_count = 0;
  uint64_t held_bytes = 0;
  uint64_t waited_us = 0;

  void add(const Totals& other);
};
// The same in a log and in the JSON report.
inline constexpr std::pair<std::string_view, uint64_t Totals::*> kTotalsKeys[] = {
    {"copies", &Totals::copies},           {"fills", &Totals::fills},
    {"allocations", &Totals::allocations}, {"frees", &Totals::frees},
    {"suppressed", &Totals::suppressed},   {"held_count", &Totals::held_count},
    {"held_bytes", &Totals::held_bytes},   {"waited_us", &Totals::waited_us}};

// A log may hold any number, so sums and products stop at the largest one.
inline uint64_t capped_sum(uint64_t a, uint64_t b) { return (Checked(a) + b).saturated(); }
inline uint64_t capped_product(uint64_t a, uint64_t b) { return (Checked(a) * b).saturated(); }

// Bytes from the first one named to just past the last.
uint64_t span(const Extent& shape, uint64_t pitch, uint64_t slice_pitch);

// Whether `byte` lies in one of the rows at this end, rather than between them.
bool names_byte(const Extent& shape, const End& end, uint64_t byte);

}  // namespace memguard::logs
