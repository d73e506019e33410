#include "analysis/order/zone_layout.h"

namespace memguard {

bool find_changes(Overrun& overrun, const ZoneBytes& old, const ZoneBytes& now) {
  const auto changed = [&](size_t first, Address address) {
    Range range;
    for (size_t i = 0; i < kZone; ++i) {
      if (old[first + i] != now[first + i])
        range = {range.empty() ? address + i : range.begin, address + i + 1};
    }
    return range;
  };
  overrun.before = changed(0, overrun.allocation.address - kZone);
  overrun.after = changed(kZone, overrun.allocation.range().end);
  return !overrun.before.empty() || !overrun.after.empty();
}

const Kernel* only_user(std::span<const KernelNode> nodes, Range range) {
  const Kernel* user = nullptr;
  for (const KernelNode& node : nodes) {
    if (std::ranges::none_of(node.arguments,
                             [&](const KernelArgument& given) { return range.contains(given.address); }))
      continue;
    if (user != nullptr && user != node.kernel) return nullptr;
    user = node.kernel;
  }
  return user;
}

}  // namespace memguard
