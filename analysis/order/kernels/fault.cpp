#include "analysis/order/kernels/fault.h"

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

// Nothing is mapped so low, and an index can carry a null pointer that far.
constexpr Address kNearNull = Address{1} << 32;

class Inquiry {
 public:
  Inquiry(const GpuFault& fault, const Table::View& table) : fault_(fault), table_(table) {}

  // Whether it faults wherever it is used.
  bool is_bad(const MemoryAccess& argument) const {
    const Address address = argument.address;
    if (fault_.kind == FaultKind::misaligned)
      return !argument.bytes.empty() && !argument.is_known() && address % 4 != 0;
    return address == 0 || fault_.is_hosts(address) || has_ended(address);
  }

  bool leads_to_place(const MemoryAccess& argument) const {
    // Drivers map whole granules, so a small overrun faults only at the end of one.
    constexpr Size kJustOutside = 2 * GranuleBitmap::kGranule;
    const Range place = fault_.place->bytes;
    const Address address = argument.address;
    if (fault_.is_hosts(place.begin)) return fault_.is_hosts(address);
    if (place.begin < kNearNull) return address == 0;
    if (wrapped_element(argument, place) != 0) return true;
    // A misaligned address is exact, and lies in live memory.
    if (const Record* there = table_.at(place.begin))
      return there->live() && !argument.bytes.empty() ? argument.bytes.intersects(place)
                                                      : there->range().contains(address);
    if (const Record* reservation = table_.reservation_at(place.begin))
      return reservation->range().contains(address);
    const Record* nearest = table_.nearest(place.begin);
    return nearest != nullptr && nearest->range().contains(address) &&
           distance(nearest->range(), place) <= kJustOutside;
  }

  // Its accesses are known, and are all to live memory.
  bool is_sound(const InFlight& launch) const {
    const Kernel* kernel = launch.issuer.kernel;
    return (kernel != nullptr ? kernel->is_known() : launch.graph == 0) &&
           std::ranges::all_of(launch.accesses, [&](const MemoryAccess& access) {
             return table_.live_at(access.address) != nullptr;
           });
  }

  bool may_have_asserted(const InFlight& launch) const {
    const FailedAssert& assertion = *fault_.assertion;
    if (launch.issuer.kernel == nullptr) return false;
    const std::string& name = launch.issuer.kernel->name();
    if (assertion.file.ends_with(".py"))
      return !name.ends_with(')') && launch.issuer.kernel->maker() != Maker::vendor;
    if (!has_any(assertion.function, {"operator()"})) {
      const std::string function =
          last_name(assertion.function.substr(0, assertion.function.find(" [with ")));
      return !function.empty() && function == last_name(name);
    }
    // A lambda or a functor, which only its file tells from others.
    const std::string_view file = file_name(assertion.file);
    if (file == "ScatterGatherKernel.cu") return has_any(name, {"scatter_gather"});
    if (file == "IndexKernel.cu") return has_any(name, {"index_elementwise_kernel"});
    return has_any(name, {"lambda", "Functor"});
  }

 private:
  static std::string last_name(const std::string& function) {
    const std::string plain = function_text({.module = "kernel", .function = function});
    return plain.substr(plain.rfind(':') + 1);
  }
  bool has_ended(Address address) const {
    const Record* record = table_.at(address);
    return record != nullptr && !record->live() && table_.live_at(address - 1) == nullptr;
  }

  const GpuFault& fault_;
  const Table::View& table_;
};

}  // namespace

Size wrapped_element(const MemoryAccess& pointer, Range place) {
  for (Size element = 1; element <= 8 && !pointer.is_known() && place.begin < pointer.address; element *= 2) {
    const Size turn = element << 32;
    if (pointer.address - place.begin < turn / 2 + place.size() &&
        pointer.bytes.intersects({place.begin + turn, place.end + turn}))
      return element;
  }
  return 0;
}

Suspects find_suspects(const GpuFault& fault, const Table::View& table) {
  const Inquiry inquiry(fault, table);
  Suspects suspects;
  // A copy faults only if its memory ends under it.
  for (const InFlight& launch : fault.flights->commands) {
    if (launch.issuer.kernel != nullptr || !inquiry.is_sound(launch)) suspects.fitting.push_back(&launch);
  }
  // Evidence that fits none says nothing.
  const auto narrow = [&](Evidence evidence, const auto& fits) {
    std::vector<const InFlight*> left;
    std::ranges::copy_if(suspects.fitting, std::back_inserter(left),
                         [&](const InFlight* launch) { return fits(*launch); });
    const bool any = !left.empty();
    if (any && left.size() < suspects.fitting.size()) suspects = {std::move(left), evidence};
    return any;
  };
  const bool by_address = fault.kind == FaultKind::bad_address || fault.kind == FaultKind::misaligned;
  const bool by_place = fault.place && !fault.place->on_chip;
  const auto explanation = [&](const InFlight& launch) -> const MemoryAccess* {
    const auto found = std::ranges::find_if(launch.accesses, [&](const MemoryAccess& argument) {
      const Kernel* kernel = launch.issuer.kernel;
      if (argument.address == 0 && kernel != nullptr && kernel->is_usually_null(argument.slot)) return false;
      return by_place ? inquiry.leads_to_place(argument)
                      : by_address && !fault.place && inquiry.is_bad(argument);
    });
    return found != launch.accesses.end() ? &*found : nullptr;
  };
  const auto is_own = [](const InFlight& launch) {
    return launch.issuer.kernel == nullptr || launch.issuer.kernel->maker() == Maker::program;
  };

  narrow(Evidence::returned,
         [&](const InFlight& launch) { return launch.stream.key() == fault.returned_on; });
  const bool asserted = fault.assertion && narrow(Evidence::assertion, [&](const InFlight& launch) {
                          return inquiry.may_have_asserted(launch);
                        });
  if (by_address)
    narrow(Evidence::known_bytes, [&](const InFlight& launch) { return !inquiry.is_sound(launch); });
  // Many kernels are given a null that they do not use, and another may have had one in a struct.
  const bool by_null = by_place && fault.place->bytes.begin < kNearNull;
  narrow(by_place ? Evidence::address : Evidence::arguments, [&](const InFlight& launch) {
    return explanation(launch) != nullptr || (by_null && is_own(launch) && launch.issuer.kernel != nullptr &&
                                              launch.issuer.kernel->has_structs());
  });
  // It is the frameworks' own kernels that assert most.
  if (!asserted && fault.kind != FaultKind::assertion) narrow(Evidence::own_kernel, is_own);

  if (suspects.fitting.empty() || fault.flights->incomplete) return suspects;
  const InFlight& first = *suspects.fitting[0];
  const auto is_same = [&](const InFlight* other) {
    return other->issuer.kernel == first.issuer.kernel && other->issuer.site == first.issuer.site;
  };
  if (first.issuer.kernel != nullptr && std::ranges::all_of(suspects.fitting, is_same)) {
    suspects.guilty = &first;
    suspects.argument = explanation(first);
  }
  return suspects;
}

}  // namespace memguard
