// A table and a schedule, and work that is given to them in the order in which the library gives it.
#pragma once

#include "analysis/order/schedule.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {

using How = MemoryAccess::How;

inline constexpr Handle kContext = 0x1000;
inline constexpr std::string_view kCall = "call";

// One whose parameters are 8 bytes each.
inline Kernel kernel_of(std::string_view name, size_t parameters, Maker maker = Maker::program) {
  std::vector<Parameter> layout;
  for (size_t i = 0; i < parameters; ++i) layout.push_back({8 * i, 8});
  return {name, layout, maker};
}

inline std::vector<KernelArgument> arguments_of(const Kernel& kernel, const std::vector<Address>& words) {
  std::vector<KernelArgument> arguments;
  kernel.read({.packed = std::as_bytes(std::span(words))}, arguments);
  return arguments;
}

class Queues {
 public:
  struct Outcome {
    std::vector<Hazard> hazards;
    StreamSet signals = 0;
    Tick tick = 0;

    std::optional<Cause> cause() const {
      return hazards.empty() ? std::nullopt : std::optional(hazards[0].cause);
    }
  };

  explicit Queues(bool keeps_done = false) : schedule(std::make_unique<Schedule>(table, keeps_done)) {}

  // It does not wait for the legacy stream.
  StreamState& new_stream(Handle context = kContext) {
    schedule->stream_made(++last_handle_, false);
    return schedule->follow({.handle = last_handle_, .context = context}, context, 0);
  }

  Outcome submit(StreamState& stream, Command command, FunctionRef<void()> add_accesses) {
    command.call = &kCall;
    command.serial = table.ticket();
    list.start(table, stream.bit);
    add_accesses();
    if (stream.has(StreamState::kMayLag) && schedule->catch_up(stream)) command.flags |= Command::kUnjudged;
    Outcome outcome;
    if (list.rivals() != 0 && !command.has(Command::kUnjudged))
      outcome.hazards = schedule->hazards(&stream, command, list, outcome.signals);
    outcome.tick = schedule->queue(stream, stream.key, command, list);
    return outcome;
  }
  Outcome read(StreamState& stream, Address address, Size size) {
    return submit(stream, {}, [&] { list.add(Range::of(address, size), How::read); });
  }
  Outcome write(StreamState& stream, Address address, Size size) {
    return submit(stream, {}, [&] { list.add(Range::of(address, size), How::write); });
  }
  Outcome launch(StreamState& stream, const Kernel& kernel, const std::vector<Address>& words) {
    const uint8_t flags = kernel.maker() == Maker::program ? Command::kOpaque : 0;
    return submit(stream, {.kernel = &kernel, .flags = flags}, [&] {
      for (const KernelArgument& each : arguments_of(kernel, words)) list.add(kernel.slot(each.slot), each);
    });
  }
  // The host is about to free or unmap it.
  Outcome end(Address address, Size size) {
    list.start(table, 0);
    list.add_end(Range::of(address, size));
    Outcome outcome;
    outcome.hazards = schedule->hazards(nullptr, {}, list, outcome.signals);
    return outcome;
  }

  TestTable table;
  std::unique_ptr<Schedule> schedule;
  AccessList list;

 private:
  Handle last_handle_ = 0x100000;
};

}  // namespace memguard::test
