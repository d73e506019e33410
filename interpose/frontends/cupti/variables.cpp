#include "interpose/frontends/cupti/variables.h"

#include "analysis/core/text/text.h"
#include "interpose/frontends/cuda/driver.h"
#include "interpose/stacks/modules.h"

namespace memguard::cupti {

void Lookup::note(const char* driver_function, const GetGlobal& asked) {
  if (asked.name == nullptr) return;
  *this = {driver_function, asked.owner, asked.name,
           several || (name != nullptr && std::string_view(name) != asked.name)};
}

Range Lookup::on_device() const {
  if (name == nullptr || several) return {};
  const cuda::Function<CUresult(CUdeviceptr*, size_t*, void*, const char*)> get_global(function);
  CUdeviceptr address = 0;
  size_t size = 0;
  return get_global(&address, &size, owner, name) == CUDA_SUCCESS ? Range::of(address, size) : Range{};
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

LibraryCopy Variables::translate(Address symbol, Lookup lookup, Status status, Use& use) {
  constexpr Status kInvalidSymbol = 13;
  Transfer& transfer = use.transfer;
  const Side side = transfer.destination.base == symbol && transfer.destination.claim == Claim::device
                        ? Side::destination
                        : Side::source;
  const Size offset = transfer[side].offset.x;
  const Size count = transfer.extent.width;
  const std::optional<Variable> variable = declared(symbol);
  const Range range = lookup.on_device();
  const std::string name = variable ? variable->name : range.empty() ? hex_text(symbol) : lookup.name;
  if (status == kInvalidSymbol) {
    use.arguments = "The runtime knows no device variable by the symbol " + name + '.';
    transfer = {};
    return {.advice =
                "pass the __device__ or __constant__ variable itself, not its name or its device address"};
  }

  const Size size = range.empty() && variable ? variable->size : range.size();
  const Size end = (Checked(offset) + count).saturated();

  use.arguments = "The call names " + size_text(count) + " from offset " + std::to_string(offset) +
                  " of the device variable " + name +
                  (size != 0 ? ", which has " + size_text(size) + '.' : ", whose size memguard cannot tell.");
  LibraryCopy details{.side = side, .part = {offset, end}};
  if (status == kInvalidArgument && size != 0)
    details.variable = {.address = range.begin, .size = size, .kind = Kind::external, .state = State::live};
  if (!range.empty() && !(Checked(range.begin) + end).overflowed()) {
    transfer[side] = {range.begin + offset, Claim::device};
  } else {
    transfer = {};
  }
  return details;
}

}  // namespace memguard::cupti
