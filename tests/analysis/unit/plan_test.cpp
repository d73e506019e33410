// Judging and planning against a byte-by-byte model, with blocks so small that every edge is met often.
#include "analysis/repair/plan.h"

#include <gtest/gtest.h>

#include <map>

#include "analysis/checks/checks.h"
#include "analysis/checks/fast_path.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

constexpr Size kArea = 4096;
constexpr Address kScratch = 0x10000;

// A reservation with random mappings, and which of them holds each byte.
struct Scene {
  TestTable table;
  std::vector<int> mapping_at = std::vector<int>(kArea, 0);

  // The named bytes of `wanted` are all mapped.
  Scene(const std::vector<Address>& wanted, Size block, Size percent_mapped) {
    table.allocate(kBase, kArea, Kind::reservation);
    const Size used = wanted.empty() ? 1200 : *std::max_element(wanted.begin(), wanted.end()) - kBase + 1;
    for (Size at = 0; at < used; at += block) {
      const Range range = Range::of(kBase + at, block);
      if (std::none_of(wanted.begin(), wanted.end(), [&](Address byte) { return range.contains(byte); }) &&
          pick(1, 100) > percent_mapped)
        continue;
      table.map(range.begin, block);
      std::fill_n(&mapping_at[at], block, static_cast<int>(at / block + 1));
    }
  }

  bool mapped(Address address) const { return address < kBase || mapping_at[address - kBase] != 0; }

  // What the runtimes were measured to accept.
  bool accepts(const Transfer& piece, SpanRule rule) const {
    for (const Side side : kSides) {
      if (!piece.addresses(side) || piece[side].base < kBase) continue;
      const Range span = Rows(piece, side).span();
      const bool one = rule == SpanRule::one_mapping && !piece.extent.linear();
      for (Address at = span.begin; at < span.end; ++at) {
        if (!mapped(at) || (one && mapping_at[at - kBase] != mapping_at[span.begin - kBase])) return false;
      }
    }
    return true;
  }
};

std::vector<Address> device_bytes(const Transfer& transfer) {
  std::vector<Address> all = bytes_of(transfer.destination, transfer.extent);
  const std::vector<Address> source = bytes_of(transfer.source, transfer.extent);
  if (transfer.source.base >= kBase) all.insert(all.end(), source.begin(), source.end());
  return all;
}

// Memory in which each byte holds the address that it came from.
using Memory = std::map<Address, Address>;

void move_bytes(Memory& memory, const std::vector<Address>& to, const std::vector<Address>& from) {
  std::vector<Address> values;
  values.reserve(from.size());
  for (const Address address : from) values.push_back(memory.contains(address) ? memory[address] : address);
  for (size_t i = 0; i < to.size(); ++i) memory[to[i]] = values[i];
}

TEST(Judge, FindsTheFirstNamedByteInAHole) {
  int refused = 0;
  for_all(400, [&] {
    const Extent extent = any_extent();
    const Transfer transfer{
        any_endpoint(kBase, 40, extent), {kHost, Claim::host, extent.width, extent.height}, extent};
    const Scene scene({}, 16 * pick(1, 4), pick(60, 100));
    const std::vector<Address> bytes = bytes_of(transfer.destination, extent);
    const auto hole =
        std::find_if_not(bytes.begin(), bytes.end(), [&](Address byte) { return scene.mapped(byte); });
    const std::optional<Verdict> verdict = missing_bytes(scene.table.view(), transfer, Side::destination);
    REQUIRE(verdict.has_value() == (hole != bytes.end()));
    if (!verdict) return;
    REQUIRE(verdict->rule == Rule::unmapped && verdict->address == *hole);
    RangeCache cache;
    REQUIRE(!clear_quickly(scene.table, cache, transfer, false).clear);
    ++refused;
  });
  EXPECT_GT(refused, 80);
  EXPECT_LT(refused, 320);
}

TEST(Plan, LegalStepsGiveWhatMemmoveWould) {
  int overlapping_copies = 0;
  for_all(1200, [&] {
    const Extent extent = any_extent();
    const Address source_area = std::array{kHost, kBase, kBase, kBase + 2048}[pick(0, 3)];
    const Transfer transfer{any_endpoint(kBase, 40, extent), any_endpoint(source_area, 40, extent), extent};
    const Scene scene(device_bytes(transfer), 8 * pick(1, 6), 30);
    const Method method{coin() ? SpanRule::one_mapping : SpanRule::mapped_from_base,
                        pick(0, 3) == 0,
                        {pick(0, 3) == 0, pick(0, 3) == 0},
                        pick(1, 60),
                        2 * pick(1, 30)};
    const Plan result = plan(scene.table.view(), transfer, method);
    REQUIRE(result.scratch_bytes <= (method.through_host ? method.host_scratch : method.device_scratch));

    Memory got;
    for (const Step& step : result.steps) {
      REQUIRE(step.strided || scene.accepts(step.transfer, method.span_rule));
      BothSides<std::vector<Address>> bytes;
      for (const Side side : kSides) {
        Endpoint end = step.transfer[side];
        REQUIRE(end.offset == Offset{} && is_ordered(end, step.transfer.extent));
        REQUIRE(!step.strided || end.claim == Claim::scratch || method.kernel[side]);
        if (end.claim == Claim::scratch) end.base += kScratch;
        bytes[side] = bytes_of(end, step.transfer.extent);
        REQUIRE(end.claim != Claim::scratch || bytes[side].back() < kScratch + result.scratch_bytes);
      }
      REQUIRE(!overlapping(scene.table.view(), step.transfer));
      move_bytes(got, bytes.destination, bytes.source);
    }
    std::erase_if(got, [](const auto& byte) { return byte.first < kHost; });
    Memory expected;
    move_bytes(expected, bytes_of(transfer.destination, extent), bytes_of(transfer.source, extent));
    REQUIRE(got == expected);
    overlapping_copies += overlapping(scene.table.view(), transfer) ? 1 : 0;
  });
  EXPECT_GT(overlapping_copies, 100);
}

TEST(Plan, NoTwoPiecesOfA2DCopyCouldBeOne) {
  for_all(400, [] {
    const Extent extent{pick(1, 9), pick(1, 20)};
    const Transfer transfer{any_endpoint(kBase, 40, extent), any_endpoint(kBase + 2048, 40, extent), extent};
    const Scene scene(device_bytes(transfer), 8 * pick(1, 3), 30);
    size_t fewest = 1;
    for (Size row = 1; row < extent.height; ++row) {
      if (!scene.accepts(part_of(transfer, {0, row - 1}, {extent.width, 2}), SpanRule::mapped_from_base))
        ++fewest;
    }
    REQUIRE(plan(scene.table.view(), transfer, {}).steps.size() == fewest);
  });
}

TEST(Plan, ABillionRowsCostOnlyTheirMappings) {
  constexpr Size kMappings = 100;
  constexpr Size kRowsInMapping = 10'000'000;
  TestTable table;
  table.allocate(kBase, kMappings * 4 * kRowsInMapping, Kind::reservation);
  for (Size i = 0; i < kMappings; ++i) table.map(kBase + i * 4 * kRowsInMapping, 2 * kRowsInMapping);
  const Transfer fill{.destination = {kBase, Claim::device, 2, 2 * kRowsInMapping},
                      .extent = {1, kRowsInMapping, kMappings},
                      .fill = {0, 1}};
  EXPECT_FALSE(missing_bytes(table.view(), fill, Side::destination));
  EXPECT_EQ(plan(table.view(), fill, {}).steps.size(), kMappings);
}

TEST(Plan, AGibibyteShiftedByFourBytesNeedsLittleScratchAndFewSteps) {
  TestTable table;
  table.allocate(kBase, 1025 * kMiB);
  const Plan result = plan(table.view(), linear(kBase + 4, kBase, 1024 * kMiB), {});
  EXPECT_EQ(result.scratch_bytes, 32 * kMiB);
  EXPECT_EQ(result.steps.size(), 64U);
}

TEST(Plan, RowsAreCutAtTheEdgesOfRegistrations) {
  TestTable table;
  table.allocate(kBase, 4096);
  table.allocate(kHost, 100, Kind::registration);
  table.allocate(kHost + 100, 100, Kind::registration);
  std::vector<Extent> extents;
  for (const Step& step :
       plan(table.view(), {{kBase, Claim::device, 64}, {kHost, Claim::host, 40}, {30, 8}}, {}).steps) {
    extents.push_back(step.transfer.extent);
  }
  EXPECT_EQ(extents, (std::vector<Extent>{{30, 2}, {20}, {10}, {30, 2}, {30, 3}}));
}

}  // namespace
}  // namespace memguard::test
