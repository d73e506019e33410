// One finding, as a plain value: everything that its message and its log record say.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analysis/core/log/schema.h"
#include "analysis/core/stack.h"
#include "analysis/repair/plan.h"

namespace memguard {

struct RangeNote {
  Record record;
  std::optional<Side> side;
  int owner_pid = 0;  // for a range of another process
};

// A line such as "freed at ..." under a message.
struct Citation {
  std::string_view label;
  StackId stack = kNoStack;
};

// A piece of queued work.
struct WorkNote {
  std::string call;
  std::string kernel;
  std::string stream;
  std::string_view use;
  Range bytes;
  StackId stack = kNoStack;
  std::optional<size_t> node;  // in a graph
};

struct Race {
  WorkNote earlier;
  WorkNote later;
  uint64_t waited_microseconds = 0;
  bool latent = false;   // the earlier work happened to be over
  bool certain = false;  // the bytes of both sides are known
};

// What is known of the place where a GPU faulted.
struct FaultNote {
  std::string_view rests_on;  // what the choice of launches rests on, such as "address"
  std::optional<Access> access;
  std::vector<WorkNote> launches;  // all that may have been running
  size_t fitting = 0;              // how many of the first could be the cause
  std::optional<logs::Assertion> assertion;
};

struct Finding {
  Rule rule = Rule::driver_error;
  Outcome outcome = Outcome::reported;
  std::string call;
  std::string runtime_call;
  StackId stack = kNoStack;

  std::vector<std::string> message;
  std::vector<Citation> citations;
  std::optional<int> result;
  std::optional<Address> address;
  std::optional<Transfer> transfer;
  BothSides<std::string_view> memory{"unknown", "unknown"};
  std::vector<RangeNote> ranges;
  Size ranges_omitted = 0;
  std::vector<Step> pieces;
  Size piece_count = 0;
  std::optional<Failure> earlier_failure;
  std::string kernel;
  std::optional<Race> race;
  std::optional<FaultNote> fault;
  std::optional<logs::KernelAccess> access;
  std::optional<logs::Source> source;

  void say(std::string line) { message.push_back(std::move(line)); }
  // Adds a range to the log record, once.
  void attach(const Record& record, std::optional<Side> side = {}, int owner_pid = 0);
  // Attaches it, and names under the message the places that made and ended it.
  void cite(const Record& record, std::optional<Side> side = {}, int owner_pid = 0);
  // Names an earlier failed call as the likely cause.
  void blame(const Failure& failure);
  // The last line: what memguard did, and what to change. Without `advice`, the rule's own is given.
  void conclude(std::string_view done, std::string_view advice = {});
};

// Gives a stack with its functions resolved.
using StackSource = std::function<Stack(StackId)>;

struct KindWords {
  std::string_view noun, made, freed;
  std::array<std::string_view, 2> ended_by = {"cuMemFree or cudaFree", "hipFree"};  // by Vendor
};
const KindWords& words_for(Kind kind);

// "plain allocation of 256 B at 0x7f40a0000000 on device 0".
std::string range_text(const Record& record);
// "12 B", "about 2 GiB".
std::string distance_text(Size bytes);
// "at offset 12 of the plain allocation of ...", "4 KiB past the end of the ...".
std::string position_text(Address address, const Record& record);
// "was freed", "ended with its context".
std::string ending_text(const Record& record);

}  // namespace memguard
