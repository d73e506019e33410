// The cost of a native site, and of two searches at two sizes, ten times apart.
#include <unistd.h>

#include <random>

#include "analysis/memory/shared/export_finder.h"
#include "analysis/memory/table.h"
#include "tests/bench/timing.h"

extern "C" int64_t probe_time(bool takes_site, uint64_t hint);

namespace memguard::bench {
namespace {

constexpr Address kBase = 0x600000000000;
bool g_right = true;

// Each value of `bits` takes another way down, through frames that all sites share, to the same stack
// pointer.
template <int kSide>
[[gnu::noinline]] int64_t descend(unsigned bits, int levels, bool takes_site, uint64_t hint) {
  const auto next = bits % 2 == 0 ? descend<0> : descend<1>;
  const int64_t time =
      levels == 0 ? probe_time(takes_site, hint) : next(bits / 2, levels - 1, takes_site, hint);
  asm volatile("" : : "r"(kSide) : "memory");
  return time;
}

// 512 sites in rotation. With hints, four share each kernel.
double native_sites(bool takes_site, bool with_hints) {
  constexpr unsigned kSites = 512;
  int64_t total = 0;
  for (unsigned site = 0; site < kSites; ++site)
    total += descend<0>(site << 7, 20, takes_site, with_hints ? site / 4 : 0);
  return static_cast<double>(total) / kSites;
}

// A search from each of `count` ended ranges that lie between two live ones.
double nearest(Size count) {
  Table table({}, TablePlace::in_process, [](const std::string&) {});
  for (Size i = 0; i < count + 2; ++i) table.add({.address = kBase + i * 512, .size = 512});
  for (Size i = 1; i <= count; ++i) table.free(kBase + i * 512, {table.ticket()});
  return time_each(1, [&](size_t) {
    for (Size i = 1; i <= count; ++i) g_right = g_right && table.view().nearest(kBase + i * 512)->live();
  });
}

// The exporter makes and exports each range just before it is imported.
double imports(Size count) {
  const uint64_t run = std::random_device()();
  Table table({.pid = getpid(), .run = run}, TablePlace::shared, [](const std::string&) { g_right = false; });
  ExportFinder finder(0);
  return time_each(1, [&](size_t) {
    for (Size i = 1; i <= count; ++i) {
      table.add({.address = kBase + i * 512, .size = 512});
      table.share(kBase + i * 512, run << 32 | i);
      g_right = g_right && finder.find(run << 32 | i);
    }
  });
}

}  // namespace
}  // namespace memguard::bench

int main() {
  using namespace memguard::bench;
  print("site-native", take_turns(101, [](bool guarded) { return native_sites(guarded, true); }));
  print("site-unhinted", take_turns(101, [](bool guarded) { return native_sites(guarded, false); }));
  print("nearest", take_turns(11, [](bool large) { return nearest(large ? 4000 : 400); }));
  print("imports", take_turns(3, [](bool large) { return imports(large ? 10'000 : 1000); }));
  return g_right ? 0 : 1;
}
