// Which of a launch's suspect instructions are at fault. What could be right gets no verdict.
#pragma once

#include "analysis/core/verdict.h"
#include "analysis/inside/answer.h"
#include "analysis/order/command_ring.h"
#include "analysis/order/stream_state.h"

namespace memguard {

// A line inside a kernel. It has no file if the kernel has no line information.
struct KernelLine {
  Frame frame;
  std::string text;
  StackId site = kNoStack;
};

// One instruction's fault.
struct AccessFault {
  // What leads from the launch to the block that was meant.
  enum class Tie : uint8_t {
    given,
    loaded,   // an address that it has found in memory
    nearest,  // nothing but that: it is the nearest of those given
  };

  Cause cause = Cause::kernel_outside;
  uint32_t tag = 0;
  uint32_t deeds = 0;
  Range bytes;                              // that it must not use, from the first to the last
  bool end_is_rough = false;                // the last may be earlier
  std::optional<inside::GivenBlock> meant;  // the block that it has left, or that holds the unwritten word
  Tie tie = Tie::given;
  std::optional<Record> there;  // what holds the bytes, or last did
  Size wrapped_element = 0;     // 2^32 of these further on, it is in `meant`

  // The launch adds these.
  Issuer issuer;
  StreamName stream;
  std::optional<size_t> node;
  KernelLine line;
};

namespace inside {

// The addresses that the program has uploaded to modules' variables and constants.
struct Constants {
  std::vector<Address> values;
  bool all = true;  // or else there may be others
};

struct Surroundings {
  const Table& table;
  Moment moment;  // of the launch
  const Constants& constants;
  // For an address that the table does not know: a variable's, the device's heap, a grid's barrier.
  FunctionRef<bool(Address)> is_drivers;
  // Set if a bad address has killed the context: the bytes that the hardware names, or none.
  std::optional<Range> fault;
};

std::vector<AccessFault> judge(const Given& given, const Answer& answer, const Surroundings& around);

// A compiler makes many instructions of one line. Without lines, a launch has one fault of each cause.
void add_by_line(std::vector<AccessFault>& faults, AccessFault fault);

// How a launch of a known family departs from what claimed_by() gives; empty if it does not.
std::string departure(const Given& claimed, const Answer& answer, const Table& table);

}  // namespace inside
}  // namespace memguard
