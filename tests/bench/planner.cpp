// Judges and plans a copy of a billion rows that lie in 100 mappings, with a hole after each.
#include "analysis/checks/checks.h"
#include "analysis/repair/plan.h"
#include "tests/bench/timing.h"

int main() {
  using namespace memguard;
  constexpr Address kBase = 0x600000000000;
  constexpr Size kMappings = 100;
  constexpr Size kRowsInMapping = 10'000'000;
  Table table({}, TablePlace::in_process, [](const std::string&) {});
  table.add({.address = kBase, .size = kMappings * 4 * kRowsInMapping, .kind = Kind::reservation});
  for (Size i = 0; i < kMappings; ++i) {
    table.add({.address = kBase + i * 4 * kRowsInMapping,
               .size = 2 * kRowsInMapping,
               .readers = 1,
               .kind = Kind::mapping});
  }
  const Transfer transfer{{0x500000000000, Claim::host, 1, kRowsInMapping},
                          {kBase, Claim::device, 2, 2 * kRowsInMapping},
                          {1, kRowsInMapping, kMappings}};

  bool right = true;
  const auto judge_and_plan = [&](size_t) {
    const Table::View view = table.view();
    right = right && !missing_bytes(view, transfer, Side::source) &&
            plan(view, transfer, {}).steps.size() == kMappings;
  };
  bench::print("plan", bench::take_turns(101, [&](bool guarded) {
                 return guarded ? bench::time_each(10, judge_and_plan) : 0;
               }));
  return right ? 0 : 1;
}
