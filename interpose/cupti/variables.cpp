#include "interpose/cupti/variables.h"

#include "analysis/text.h"
#include "interpose/stacks/modules.h"

namespace memguard::cupti {

Variables& Variables::of(Runtime& runtime) {
  static constinit PerProcess<Variables> variables;
  return variables.get(runtime);
}

void Variables::learn(Address symbol, Range on_device) {
  const std::lock_guard lock(mutex_);
  on_device_[symbol] = on_device;
}

std::optional<Variable> Variables::declared(Address symbol) {
  constexpr size_t kMostKept = 1024;
  const uint64_t unloads = modules_unloaded();
  std::unique_lock lock(mutex_);
  if (std::exchange(unloads_, unloads) != unloads || declared_.size() >= kMostKept) declared_.clear();
  if (const auto known = declared_.find(symbol); known != declared_.end()) return known->second;
  lock.unlock();  // the loader's lock comes next
  const std::optional<Variable> variable = variable_at(symbol);
  lock.lock();
  return declared_[symbol] = variable;
}

void Variables::explain(Address symbol, Backend& backend, Rejection& rejection) {
  constexpr Status kInvalidValue = 1;
  constexpr Status kInvalidSymbol = 13;
  Transfer& transfer = rejection.transfer;
  const Side side = transfer.destination.base == symbol && transfer.destination.claim == Claim::device
                        ? Side::destination
                        : Side::source;
  const Size offset = transfer[side].offset.x;
  const Size count = transfer.extent.width;
  const std::optional<Variable> variable = declared(symbol);
  const std::string name = variable ? variable->name : hex_text(symbol);
  if (rejection.status == kInvalidSymbol) {
    rejection.preface = "The runtime knows no device variable by the symbol " + name + '.';
    rejection.advice =
        "pass the __device__ or __constant__ variable itself, not its name or its device address";
    transfer = {};
    return;
  }

  Range range;
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = on_device_.find(symbol); known != on_device_.end()) range = known->second;
  }
  // The address is that of the context in which it was learned, which may have ended.
  const Backend::Located located = range.begin != 0 ? backend.locate(range.begin) : Backend::Located{};
  const bool placed = located.answer == Backend::Located::Answer::present;
  if (range.empty() && placed && located.range.begin == range.begin) range = located.range;
  const Size size = range.empty() && variable ? variable->size : range.size();
  const Size end = (Checked(offset) + count).saturated();

  rejection.preface =
      "The call names " + size_text(count) + " from offset " + std::to_string(offset) +
      " of the device variable " + name +
      (size != 0 ? ", which has " + size_text(size) + '.' : ", whose size memguard cannot tell.");
  if (rejection.status == kInvalidValue && size != 0 && end > size) {
    const Record owner{.address = range.begin,
                       .size = size,
                       .device = static_cast<int16_t>(located.device),
                       .kind = Kind::external,
                       .state = State::live};
    rejection.verdict = {Rule::out_of_bounds, Cause::past_allocation, side,
                         range.begin + std::max(size, offset), owner};
    rejection.advice = "keep offset plus count within the variable's size, which cudaGetSymbolSize gives";
  }
  if (placed && !(Checked(range.begin) + end).overflowed()) {
    transfer[side] = {range.begin + offset, Claim::device};
  } else {
    transfer = {};
  }
}

}  // namespace memguard::cupti
