// The caching unwinder against the compiler's own, on frames of every shape.
#include "interpose/stacks/unwind.h"

#include <alloca.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unwind.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <random>
#include <thread>

#include "interpose/stacks/python/python_layout.h"
#include "interpose/stacks/trails.h"

namespace memguard::test {
namespace {

std::array<std::vector<Address>, 4> g_stacks;

void keep(const void* pointer) { asm volatile("" : : "r"(pointer) : "memory"); }

// By libgcc; then cold, cached, and with no known stack.
[[gnu::noinline]] void take_stacks() {
  std::vector<Address>& expected = g_stacks[0];
  expected.clear();
  const auto visit = [](_Unwind_Context* context, void*) {
    int interrupted = 0;
    if (const Address pc = _Unwind_GetIPInfo(context, &interrupted)) g_stacks[0].push_back(pc + interrupted);
    return _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit, nullptr);
  const std::array<Range, 3> bounds = {own_stack(), own_stack(), Range{}};
  for (size_t i = 0; i < bounds.size(); ++i) {
    std::vector<Address>& frames = g_stacks[i + 1];
    frames.resize(128);
    Trail trail;
    frames.resize(unwind(__builtin_frame_address(0), frames, bounds[i], {}, trail));
  }
  // libgcc starts further in.
  for (std::vector<Address>& frames : g_stacks)
    frames.erase(frames.begin(),
                 std::find(frames.begin(), frames.end(), address_of(__builtin_return_address(0))));
}

void expect_agreement(size_t least_frames) {
  EXPECT_GE(g_stacks[0].size(), least_frames);
  for (const std::vector<Address>& frames : g_stacks) EXPECT_EQ(frames, g_stacks[0]);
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
}

[[gnu::noinline]] void huge() {
  std::array<char, 1 << 20> buffer;
  keep(&buffer);
  plain(0);
  keep(&buffer);
}

TEST(Unwind, ThroughAFrameOfAMegabyte) {
  huge();
  expect_agreement(4);
}

#if defined(__x86_64__)
Trails g_trails;
size_t g_unwindings = 0;

// What the trails say of this stack. If they do not know it, they learn it as `digest`.
[[gnu::noinline]] uint64_t follow(uint64_t digest) {
  const void* start = __builtin_frame_address(0);
  if (const uint64_t known = g_trails.follow(start, 0)) return known;
  std::array<Address, 11> frames{};
  Trail trail;
  unwind(start, frames, own_stack(), {}, trail);
  g_trails.add(start, 0, trail, digest);
  ++g_unwindings;
  return digest;
}

// Each value of `bits` takes another way down to the same stack pointer.
template <int kSide>
[[gnu::noinline]] uint64_t descend(unsigned bits, int levels, uint64_t digest) {
  const auto next = bits % 2 == 0 ? descend<0> : descend<1>;
  const uint64_t known = levels == 0 ? follow(digest) : next(bits / 2, levels - 1, digest);
  asm volatile("" : : "r"(kSide) : "memory");
  return known;
}

TEST(Unwind, EachOfManyStacksThatBeginAlikeIsUnwoundOnce) {
  constexpr unsigned kStacks = 1024;
  g_trails.clear();
  std::mt19937 random(1);
  for (int turn = 0; turn < 20000; ++turn) {
    const unsigned bits = random() % kStacks;
    ASSERT_EQ(descend<0>(bits, 10, bits + 1), bits + 1);
  }
  EXPECT_EQ(g_unwindings, kStacks);
}

// Its rules go on describing the old stack, so they lead to whatever lies above the new one.
template <size_t kLocals, bool kFramePointer>
[[gnu::noinline, gnu::no_sanitize_address]] void run_on(void* top, void (*task)()) {
  std::array<char, kLocals> locals;
  keep(&locals);
  if (kFramePointer) keep(__builtin_frame_address(0));
  asm volatile("mov %%rsp, %%rbx; mov %0, %%rsp; call *%1; mov %%rbx, %%rsp"
               : "+D"(top), "+S"(task)
               :
               : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "memory");
  keep(&locals);
}

TEST(Unwind, AHandMadeFiberIsSafeWhateverLiesAboveIt) {
  constexpr Size kPart = 64 * kKiB;  // the stack, then other data, then closed pages
  auto* memory =
      static_cast<Address*>(mmap(nullptr, 3 * kPart, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(memory, 2 * kPart, PROT_READ | PROT_WRITE), 0);
  const std::span above(memory + kPart / 8, kPart / 8);

  // Return addresses with rules of every form.
  realigned(8);
  std::vector<Address> bait = g_stacks[0];
  const auto before = std::signal(SIGUSR1, [](int) { plain(3); });  // NOLINT(bugprone-signal-handler)
  std::raise(SIGUSR1);
  std::signal(SIGUSR1, before);
  bait.insert(bait.end(), g_stacks[0].begin(), g_stacks[0].end());

  static const Range stack = own_stack();
  static size_t count = 0;
  static Trail trail;
  trail.reserve(1024);
  const auto task = [] {
    std::array<Address, 32> frames;
    count = unwind(__builtin_frame_address(0), frames, stack, {}, trail);
  };
  std::mt19937_64 random(1);
  for (int round = 0; round < 100; ++round) {
    for (Address& word : above) {
      const std::array<Address, 4> choices = {random(), address_of(memory) + random() % (3 * kPart) / 8 * 8,
                                              bait[random() % bait.size()], bait[random() % bait.size()]};
      word = choices[random() % choices.size()];
    }
    for (const auto run :
         {run_on<8, false>, run_on<1024, false>, run_on<kPart + 1024, false>, run_on<8, true>}) {
      for (Address* top : {above.data(), above.data() + above.size()}) {
        run(top, task);
        ASSERT_GE(count, 1U);
        ASSERT_TRUE(trail.empty());
      }
    }
  }
  munmap(memory, 3 * kPart);
}
#endif

TEST(DigestMap, KeepsEveryEntryUntilItIsFull) {
  DigestMap<size_t> map;
  map.clear();
  for (size_t i = 0; i < map.kMostEntries; ++i) map.put(mixed(0, i), i);
  for (size_t i = 0; i < map.kMostEntries; ++i) ASSERT_EQ(*map.find(mixed(0, i)), i);
  map.put(mixed(1, 1), 7);
  EXPECT_EQ(*map.find(mixed(1, 1)), 7U);
  EXPECT_EQ(map.find(mixed(0, 0)), nullptr);
}

TEST(PythonLayout, OnlyKnownReleasesAndTheirCandidatesHaveOne) {
  for (const char* version :
       {"3.11.0rc1 (main, Aug 12 2022) [GCC 11]", "3.12.3 | packaged by conda-forge |", "3.15.1+"})
    EXPECT_TRUE(python_layout(version) != nullptr &&
                std::string_view(version).starts_with(python_layout(version)->release));
  for (const char* version :
       {"3.13.0a6 (main)", "3.14.0b1", "3.15.0a0+", "3.16.0", "3.1.0", "3.9.18", "3.120.0", ""})
    EXPECT_EQ(python_layout(version), nullptr) << version;
}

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
