// The caching unwinder against the compiler's own, on frames of every shape.
#include "interpose/stacks/unwind.h"

#include <alloca.h>
#include <gtest/gtest.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "interpose/stacks/frame_rule.h"

namespace memguard::test {
namespace {

std::array<std::vector<Address>, 3> g_stacks;

void keep(const void* pointer) { asm volatile("" : : "r"(pointer) : "memory"); }

// Cold, then cached, then with no known stack, which makes it use libgcc.
[[gnu::noinline]] void take_stacks() {
  const std::array<Range, 3> bounds = {own_stack(), own_stack(), Range{}};
  for (size_t i = 0; i < bounds.size(); ++i) {
    std::vector<Address>& frames = g_stacks[i];
    frames.resize(128);
    Trail trail;
    frames.resize(unwind(__builtin_frame_address(0), frames, bounds[i], {}, trail));
    // libgcc starts further in.
    frames.erase(frames.begin(),
                 std::find(frames.begin(), frames.end(), address_of(__builtin_return_address(0))));
  }
}

void expect_agreement(size_t least_frames) {
  EXPECT_GE(g_stacks[2].size(), least_frames);
  EXPECT_EQ(g_stacks[0], g_stacks[2]);
  EXPECT_EQ(g_stacks[1], g_stacks[2]);
}

[[gnu::noinline]] void plain(int depth);

[[gnu::noinline]] void growing(int depth) {
  keep(alloca(depth * 40 + 8));
  plain(depth - 1);
  keep(nullptr);
}

[[gnu::noinline]] void large(int depth) {
  std::array<char, 20000> buffer;
  keep(&buffer);
  growing(depth - 1);
  keep(&buffer);
}

void plain(int depth) {
  depth <= 0 ? take_stacks() : large(depth - 1);
  keep(nullptr);
}

[[gnu::noinline]] void realigned(int size) {
  alignas(128) std::array<char, 128> buffer;
  keep(&buffer);
  keep(alloca(size));
  plain(3);
  keep(&buffer);
}

TEST(Unwind, FramesWithAndWithoutFramePointers) {
  plain(12);
  expect_agreement(13);
#if defined(__x86_64__)
  // Agreement would be worth nothing if it had fallen back to libgcc.
  for (const Address frame : g_stacks[0]) EXPECT_NE(frame_rule_at(frame).form, FrameRule::unusual);
#endif
}

// Whether the trail of the call before still leads here.
[[gnu::noinline]] bool follow(Trail& trail) {
  const bool same = trail.leads_from(__builtin_frame_address(0));
  std::array<Address, 8> frames{};
  unwind(__builtin_frame_address(0), frames, own_stack(), {}, trail);
  keep(&frames);
  return same;
}

template <int kPlace>
[[gnu::noinline]] bool follow_from(Trail& trail) {
  const bool same = follow(trail);
  asm volatile("" : : "r"(kPlace) : "memory");
  return same;
}

#if defined(__x86_64__)
TEST(Unwind, ATrailHoldsOnlyForTheSameCallers) {
  Trail trail;
  std::vector<bool> same;
  std::vector<bool (*)(Trail&)> callers = {follow_from<1>, follow_from<1>, follow_from<2>, follow_from<2>,
                                           follow_from<1>};
  keep(&callers);
  same.reserve(callers.size());
  for (const auto caller : callers) same.push_back(caller(trail));
  EXPECT_EQ(same, (std::vector<bool>{false, true, false, true, false}));
}
#endif

TEST(Unwind, ThroughTheCLibraryAndToAThreadsStart) {
  std::thread([] {
    std::array<int, 2> values{};
    std::qsort(values.data(), values.size(), sizeof(int), [](const void*, const void*) {
      plain(3);
      return 0;
    });
  }).join();
  expect_agreement(7);
}

TEST(Unwind, ThroughARealignedFrame) {
  realigned(static_cast<int>(g_stacks.size()) * 100);
  expect_agreement(6);
}

TEST(Unwind, ThroughASignalFrame) {
  const auto before =
      std::signal(SIGUSR1, [](int) { plain(3); });  // NOLINT(bugprone-signal-handler): raised below
  std::raise(SIGUSR1);
  std::signal(SIGUSR1, before);
  expect_agreement(8);
}

}  // namespace
}  // namespace memguard::test
