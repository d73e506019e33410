// What a launch notes of its accesses, and the verdicts on that.
#include <gtest/gtest.h>

#include <map>

#include "analysis/core/text/text.h"
#include "analysis/inside/patch.h"
#include "analysis/inside/verdicts.h"
#include "tests/analysis/unit/queues.h"

namespace memguard {
namespace {
constexpr Size kDevicePage = 4096;
std::map<Address, std::array<std::byte, kDevicePage>> g_device_pages;
constexpr Address kSheet = 0x7c0000000000;
constexpr uint32_t kGrid = 70000;
void* g_sheet = nullptr;
Range g_answer;
}  // namespace

uint32_t inside::own_grid() { return kGrid; }
void* inside::memory_at(uint64_t address) {
  if (address == kSheet) return g_sheet;
  return g_answer.contains(address) ? pointer_to(address)
                                    : &g_device_pages[address / kDevicePage][address % kDevicePage];
}
}  // namespace memguard

namespace memguard::test {
namespace {

// A pool at kBase whose ends are remembered, as at `deep`.
class DeepPool : public TestTable {
 public:
  DeepPool() {
    keep_recent_ends();
    allocate(kBase, 64 * kGranule);
  }
  Range block(Size offset, Size size) { return Range::of(tensor(kBase + offset, size), size); }
  void end(Range block) { end_block(block.begin, 7); }
};

// Its accesses go through the real patch, on the CPU. Only the one that was made last can run.
class PatchedLaunch {
 public:
  PatchedLaunch(const Table& table, const std::vector<Address>& arguments, bool is_own_kernel = true)
      : table_(table),
        moment_(table.view().moment()),
        given_(inside::given_to(kernel_of("kernel", arguments.size()),
                                {.packed = std::as_bytes(std::span(arguments))}, table, false)),
        layout_(4096, given_.blocks.size()),
        answer_(layout_.bytes() / sizeof(inside::Bounds) + 1) {
    layout_.write(given_, {.neighbours = is_own_kernel}, address_of(answer_.data()), sheet_);
    pass = pass_for(kGrid);
    g_sheet = sheet_.data();
    g_device_pages.clear();
    g_answer = Range::of(address_of(answer_.data()), layout_.bytes());
  }

  template <class Value>
  void holds(Address address, Value value) {
    std::memcpy(inside::memory_at(address), &value, sizeof value);
  }

  // An instruction is known by its number.
  void reads(uint64_t instruction, Address address, uint32_t size = 4) {
    inside::note(pass, {inside::tag_of(kCode + 16 * instruction), size, inside::kReads, address, nullptr});
  }
  void writes(uint64_t instruction, Address address, uint32_t value = 1) {
    inside::note(pass,
                 {inside::tag_of(kCode + 16 * instruction), sizeof value, inside::kWrites, address, &value});
  }
  void swaps(uint64_t instruction, Address address) {
    inside::note(pass, {inside::tag_of(kCode + 16 * instruction), 4, inside::kReads | inside::kWrites,
                        address, nullptr});
  }
  void reads_all(uint64_t instruction, Range bytes) {
    for (Address at = bytes.begin; at < bytes.end; at += 4) reads(instruction, at);
  }

  inside::Pass pass_for(uint64_t grid) const { return layout_.pass(given_, kSheet, grid); }
  const inside::Given& given() const { return given_; }
  inside::Answer answer() { return layout_.read(given_, *reinterpret_cast<inside::Sheet*>(answer_.data())); }
  bool has_answered() const { return reinterpret_cast<const inside::Sheet*>(answer_.data())->events != 0; }
  std::vector<AccessFault> faults() {
    const auto is_drivers = [&](Address address) { return drivers.contains(address); };
    return inside::judge(given_, answer(), {table_, moment_, constants, is_drivers, fault});
  }
  // The only one.
  AccessFault fault_found() {
    const std::vector<AccessFault> all = faults();
    return all.size() == 1 ? all[0] : throw std::logic_error(std::to_string(all.size()) + " faults");
  }

  static constexpr Address kCode = 0x7e0000001000;
  inside::Pass pass{};
  inside::Constants constants;
  Range drivers;
  std::optional<Range> fault;

 private:
  const Table& table_;
  Moment moment_;
  inside::Given given_;
  inside::SheetLayout layout_;
  std::vector<inside::Bounds> answer_;
  std::vector<inside::Bounds> sheet_;
};

using inside::kUnwritten;

// Blocks of whole words, at multiples of 512 B as PyTorch has them. Some border the next.
std::vector<Range> any_blocks(DeepPool& pool) {
  std::vector<Range> blocks;
  for (Size count = pick(2, 8), offset = 512; count != 0; --count) {
    blocks.push_back(pool.block(offset, coin() ? 512 * pick(1, 4) : 4 * pick(1, 500)));
    offset += (blocks.back().size() + 511) / 512 * 512 + 512 * pick(0, 1);
  }
  return blocks;
}

Address any_word(Range bytes) { return bytes.begin + 4 * pick(0, bytes.size() / 4 - 1); }

std::vector<Address> pointers_into(const std::vector<Range>& blocks) {
  std::vector<Address> pointers;
  pointers.reserve(blocks.size());
  for (const Range& block : blocks) pointers.push_back(coin() ? block.begin : any_word(block));
  return pointers;
}

TEST(KernelAccess, ALaunchThatSeesAnothersPassNotesNothing) {
  DeepPool pool;
  const Range block = pool.block(512, 8);
  PatchedLaunch launch(pool, {block.begin});
  for (const inside::Pass pass : {launch.pass_for(kGrid + 1), inside::Pass{}}) {
    launch.pass = pass;
    launch.writes(0, block.end);
  }
  EXPECT_FALSE(launch.has_answered());
  launch.pass = launch.pass_for(kGrid);
  launch.writes(0, block.end);
  EXPECT_EQ(launch.fault_found().bytes, Range::of(block.end, 4));
}

TEST(KernelAccess, InstructionsThatKeepToTheirBlocksAreNeverSuspect) {
  for_all(200, [] {
    DeepPool pool;
    const std::vector<Range> blocks = any_blocks(pool);
    PatchedLaunch launch(pool, pointers_into(blocks));
    for (int i = 0; i < 200; ++i) {
      const uint64_t instruction = pick(0, 99);
      const Address word = any_word(blocks[instruction % blocks.size()]);
      instruction % 3 == 0 ? launch.writes(instruction, word) : launch.reads(instruction, word);
    }
    REQUIRE(launch.answer().sightings.empty());
  });
}

TEST(KernelAccess, AFrameworksKernelMayUseItsBlocksInAnyWay) {
  for_all(200, [] {
    DeepPool pool;
    const std::vector<Range> blocks = any_blocks(pool);
    PatchedLaunch launch(pool, pointers_into(blocks), false);
    for (int i = 0; i < 200; ++i) launch.reads(pick(0, 3), any_word(blocks[pick(0, blocks.size() - 1)]));
    REQUIRE(!launch.has_answered());
  });
}

TEST(KernelAccess, OneStrayWordAmongManyIsFoundWithItsInstruction) {
  for_all(300, [] {
    DeepPool pool;
    const std::vector<Range> blocks = any_blocks(pool);
    const Range own = blocks[pick(0, blocks.size() - 1)];
    PatchedLaunch launch(pool, {own.begin});
    const Address stray = coin() ? own.end + 4 * pick(0, 30) : own.begin - 4 * pick(1, 30);
    const uint64_t guilty = pick(0, 19);
    const uint64_t moment = pick(0, 99);
    for (uint64_t i = 0; i < 100; ++i) {
      if (i == moment) launch.writes(guilty, stray);
      launch.writes(i % 20, any_word(own));
    }
    const AccessFault fault = launch.fault_found();
    REQUIRE(fault.cause == Cause::kernel_outside && fault.bytes == Range::of(stray, 4));
    REQUIRE(fault.meant && fault.meant->bytes == own && (fault.deeds & 3) == inside::kWrites);
    REQUIRE(inside::offset_of(fault.tag, PatchedLaunch::kCode) == 16 * guilty);
  });
}

TEST(KernelAccess, AStrayInstructionIsNotedWhenOthersHaveTakenEveryPlace) {
  DeepPool pool;
  const Range own = pool.block(0, 100);
  PatchedLaunch launch(pool, {own.begin});
  for (uint64_t instruction = 0; instruction < 1000; ++instruction) launch.reads(instruction, own.begin);
  launch.reads(1000, own.end);
  EXPECT_EQ(launch.fault_found().bytes, Range::of(own.end, 4));
}

TEST(KernelAccess, AVectorThatBeginsInsideIsJudgedByItsLastBytes) {
  DeepPool pool;
  const Range own = pool.block(0, 100);
  PatchedLaunch launch(pool, {own.begin});
  launch.reads(0, own.begin + 96, 16);
  EXPECT_EQ(launch.fault_found().bytes, Range::of(own.end, 12));
}

TEST(KernelAccess, TheWholeWordOfANarrowAtomicIsNoOverrun) {
  DeepPool pool;
  const Range halves = pool.block(2, 100);
  PatchedLaunch launch(pool, {halves.begin});
  for (const Address word : {halves.begin - 2, halves.end - 2}) {
    launch.reads(0, word);
    launch.swaps(1, word);
  }
  EXPECT_TRUE(launch.answer().sightings.empty());
  launch.reads(2, halves.end, 2);
  launch.writes(3, halves.end - 2);
  launch.swaps(4, halves.end + 2);
  EXPECT_EQ(launch.faults().size(), 3U);
}

TEST(KernelAccess, ATensorsPaddingIsNotTheFreedBlockThatLayThere) {
  DeepPool pool;
  const Range old = pool.block(0, 8192);
  pool.end(old);
  const Range own = pool.block(8192 - 512, 100);
  PatchedLaunch launch(pool, {own.begin, old.begin});
  launch.reads(0, own.end);
  EXPECT_EQ(launch.fault_found().cause, Cause::kernel_outside);
}

TEST(KernelAccess, ALiveBlockFarAwayIsLeftAloneAndANeighbourIsNot) {
  DeepPool pool;
  const Range own = pool.block(0, 512);
  const Range neighbour = pool.block(512, 512);
  const Range far = pool.block(kMiB, 512);
  PatchedLaunch launch(pool, {own.begin});
  launch.reads(0, far.begin);
  EXPECT_TRUE(launch.faults().empty());
  launch.reads(1, neighbour.begin);
  EXPECT_EQ(launch.fault_found().there.value_or(Record{}).range(), neighbour);
}

TEST(KernelAccess, ANeighbourWhoseAddressItCouldHaveFoundCountsAsGiven) {
  DeepPool pool;
  const Range table = pool.block(0, 512);
  const Range neighbour = pool.block(512, 512);
  PatchedLaunch loading(pool, {table.begin});
  loading.holds(table.begin, neighbour.begin + 64);
  loading.reads(0, table.begin, 8);
  loading.reads(1, neighbour.begin);
  EXPECT_TRUE(loading.faults().empty());

  PatchedLaunch launch(pool, {table.begin});
  launch.reads(1, neighbour.begin);
  launch.constants.values = {neighbour.begin};
  EXPECT_TRUE(launch.faults().empty());
  launch.constants = {.all = false};
  EXPECT_TRUE(launch.faults().empty());
}

TEST(KernelAccess, MoreAddressesThanItCanNoteExcuseEveryLiveBlock) {
  DeepPool pool;
  const Range table = pool.block(0, 1024);
  const Range neighbour = pool.block(1024, 512);
  PatchedLaunch launch(pool, {table.begin});
  for (Size i = 0; i < 100; ++i) {
    launch.holds(table.begin + 8 * i, i < 99 ? kBase + kMiB + 512 * i : neighbour.begin);
    launch.reads(0, table.begin + 8 * i, 8);
  }
  launch.reads(1, neighbour.begin);
  EXPECT_TRUE(launch.faults().empty());
}

TEST(KernelAccess, BlocksAreJudgedAsTheyWereAtTheLaunch) {
  for_all(100, [] {
    DeepPool pool;
    const Range table = pool.block(0, 512);
    const Range row = pool.block(4096, 100);
    const bool was_freed = coin();
    if (was_freed) pool.end(row);
    PatchedLaunch launch(pool, {table.begin});
    if (!was_freed) pool.end(row);
    for (Size i = pick(0, 20); i != 0; --i) pool.end(pool.block(8192 + 512 * pick(0, 3), 4 * pick(1, 128)));
    launch.holds(table.begin, row.begin);
    launch.reads(0, table.begin, 8);
    launch.reads(1, any_word(row));
    REQUIRE(launch.faults().size() == (was_freed ? 1 : 0));
    REQUIRE(!was_freed || launch.fault_found().cause == Cause::kernel_on_freed);
  });
}

TEST(KernelAccess, NothingIsSaidOnceTooMuchHasEndedToTell) {
  DeepPool pool;
  const Range table = pool.block(0, 512);
  const Range row = pool.block(4096, 100);
  PatchedLaunch launch(pool, {table.begin});
  pool.end(row);
  for (size_t i = 0; i < RecentEnds::kMostKept; ++i) pool.end(pool.block(8192, 512));
  launch.reads(1, row.begin);
  EXPECT_TRUE(launch.faults().empty());
}

TEST(KernelAccess, RunningIntoTheNextGivenBlockIsAFaultOnlyIfThatHasAnotherUse) {
  DeepPool pool;
  const Range in = pool.block(0, 512);
  const Range out = pool.block(512, 512);
  PatchedLaunch launch(pool, {in.begin, out.begin});
  launch.reads_all(0, {in.begin, in.end + 8});
  EXPECT_TRUE(launch.faults().empty());
  launch.writes(1, out.begin);
  EXPECT_EQ(launch.fault_found().bytes, Range::of(out.begin, 8));

  PatchedLaunch both(pool, {in.begin, out.begin});
  both.reads_all(0, {in.begin, out.end});
  both.writes(1, out.begin);
  EXPECT_TRUE(both.faults().empty());
}

TEST(KernelAccess, AWrappedOffsetLeadsBackToItsBlock) {
  TestTable table;
  table.allocate(kBase, 10 * kGiB);
  PatchedLaunch launch(table, {kBase});
  launch.writes(0, kBase - 4 * (Size{1} << 31) + 40);
  EXPECT_EQ(launch.fault_found().wrapped_element, 4U);
}

TEST(KernelAccess, AnUnknownAddressIsAFaultOnlyWhenItCannotBeTheDrivers) {
  TestTable table;
  table.allocate(kBase, 1000);
  const Range far = Range::of(kBase + 100 * kMiB, 4);
  PatchedLaunch launch(table, {kBase});
  launch.reads(0, far.begin);
  EXPECT_TRUE(launch.faults().empty());
  launch.fault = far;
  EXPECT_EQ(launch.fault_found().bytes, far);

  PatchedLaunch near(table, {kBase});
  near.reads(0, kBase + 1024);
  EXPECT_EQ(near.faults().size(), 1U);
  near.drivers = Range::of(kBase + 1024, 8);
  EXPECT_TRUE(near.faults().empty());
}

TEST(KernelAccess, AnyLoadOfAWordThatHoldsTheFillIsFound) {
  for_all(200, [] {
    DeepPool pool;
    const Range own = pool.block(0, 512);
    PatchedLaunch launch(pool, {own.begin});
    const Address unwritten = any_word(own);
    launch.holds(unwritten, kUnwritten);
    const uint32_t size = 1U << pick(0, 4);
    for (Address at = own.begin; at < own.end; at += size) launch.reads(0, at, size);
    const AccessFault fault = launch.fault_found();
    REQUIRE(fault.cause == Cause::kernel_on_unwritten && fault.bytes == Range::of(unwritten, 4));
  });
}

TEST(KernelAccess, AKernelThatPassesTheFillOnIsNotBlamed) {
  DeepPool pool;
  const Range in = pool.block(0, 100);
  const Range out = pool.block(512, 100);
  PatchedLaunch launch(pool, {in.begin, out.begin});
  launch.holds(in.begin, kUnwritten);
  launch.reads(0, in.begin);
  launch.writes(1, out.begin, kUnwritten);
  EXPECT_TRUE(launch.faults().empty());
}

TEST(KernelAccess, InALargeBlockOneWordMayBeTheFillByChance) {
  DeepPool pool;
  const Range own = pool.block(0, kMiB);
  PatchedLaunch launch(pool, {own.begin});
  launch.holds(own.begin + 400, kUnwritten);
  launch.reads(0, own.begin + 400);
  EXPECT_TRUE(launch.faults().empty());
  launch.holds(own.begin + 404, kUnwritten);
  launch.reads(0, own.begin + 400);
  EXPECT_EQ(launch.fault_found().cause, Cause::kernel_on_unwritten);
}

TEST(KernelAccess, GivenBlocksAreSortedApartAndHoldEveryPointer) {
  for_all(200, [] {
    DeepPool pool;
    const std::vector<Range> blocks = any_blocks(pool);
    std::vector<Address> arguments;
    for (Size i = pick(1, 12); i != 0; --i) arguments.push_back(any_word(blocks[pick(0, blocks.size() - 1)]));
    const PatchedLaunch launch(pool, arguments);
    const std::vector<inside::GivenBlock>& given = launch.given().blocks;
    for (size_t i = 0; i < given.size(); ++i) {
      REQUIRE(std::ranges::count(blocks, given[i].bytes) == 1);
      REQUIRE(i == 0 || given[i - 1].bytes.end <= given[i].bytes.begin);
    }
    for (const Address argument : arguments) REQUIRE(launch.given().at(argument) != nullptr);
  });
}

TEST(KernelAccess, TheInstructionsOfOneLineAreOneFault) {
  const auto past = [](StackId line, Size offset, Cause cause = Cause::kernel_outside) {
    return AccessFault{.cause = cause,
                       .bytes = Range::of(kBase + offset, 4),
                       .meant = inside::GivenBlock{Range::of(kBase, 100)},
                       .line = {.site = line}};
  };
  std::vector<AccessFault> faults;
  for (const AccessFault& fault :
       {past(1, 108), past(2, 100), past(1, 100), past(1, 0, Cause::kernel_on_unwritten)})
    inside::add_by_line(faults, fault);
  ASSERT_EQ(faults.size(), 3U);
  EXPECT_EQ(faults[0].bytes, Range::of(kBase + 100, 12));
}

TEST(KernelAccess, ARowThatClaimsTooLittleIsTold) {
  const inside::Given claimed{
      {{.bytes = Range::of(kBase, 100), .argument = {.parameter = 2}, .read_only = true}}};
  TestTable table;
  table.allocate(kBase, kMiB);
  const auto by_using = [&](Address address) {
    return inside::departure(claimed, {.sightings = {{.outside = Range::of(address, 4)}}, .deeds = {0}},
                             table);
  };
  EXPECT_EQ(inside::departure(claimed, {.deeds = {inside::kReads}}, table), "");
  EXPECT_EQ(inside::departure(claimed, {.deeds = {inside::kWrites}}, table),
            "writes parameter 2, which its row only reads");
  EXPECT_EQ(by_using(kBase + 100),
            concat("uses ", hex_text(kBase + 100), " to ", hex_text(kBase + 104), " beyond its row"));
  EXPECT_EQ(by_using(kBase + kMiB), "");
}

}  // namespace
}  // namespace memguard::test
