#include "analysis/memory/shared/snapshot.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <random>

#include "analysis/core/text/text.h"
#include "analysis/memory/shared/export_finder.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

// Enough to grow the segment several times.
constexpr Size kRanges = 3000;

class SharedTable : public testing::Test {
 protected:
  SharedTable() {
    for (Size i = 0; i < kRanges; ++i) table_.add({.address = kBase + i * 512, .size = 512});
    table_.free(kBase, {table_.ticket()});
  }

  std::vector<std::byte> bytes() const {
    const TableDescriptor file(name_);
    std::vector<std::byte> all(file.size());
    EXPECT_EQ(read(file.fd(), all.data(), all.size()), static_cast<ssize_t>(all.size()));
    return all;
  }

  const ProcessInfo process_{.pid = getpid(), .run = std::random_device()(), .rank = 3, .host = "node"};
  const std::string name_ =
      "memguard." + std::to_string(process_.pid) + '.' + hex_text(process_.run).substr(2);
  Table table_{process_, TablePlace::shared, [](const std::string& warning) { ADD_FAILURE() << warning; }};
};

TEST_F(SharedTable, AReaderSeesEveryRecord) {
  const Snapshot snapshot = read_snapshot(name_);
  EXPECT_EQ(snapshot.rank, 3);
  EXPECT_EQ(snapshot.host, "node");
  ASSERT_EQ(snapshot.records.size(), kRanges);
  EXPECT_EQ(snapshot.records.front().state, State::freed);
  EXPECT_EQ(snapshot.records.back().address, kBase + (kRanges - 1) * 512);
  EXPECT_EQ(snapshot.damage, "");
  EXPECT_TRUE(table_is_alive(name_));
}

TEST_F(SharedTable, AReaderSeesThePoolsBlocksButNoEndedOneWhoseBytesAreTaken) {
  constexpr Address kPool = kBase + 16 * kMiB;
  const auto make = [&](Size offset, Size size, bool ends) {
    table_.make_block({.address = kPool + offset, .size = size, .stream = 9, .made = 5, .tensor = true});
    if (ends) table_.end_block(kPool + offset, 6);
  };
  using Seen = std::map<Size, std::tuple<Size, State, StackId>>;
  const auto blocks = [&] {
    const Snapshot snapshot = parse_snapshot(bytes());
    EXPECT_EQ(snapshot.torn, 0U);
    Seen seen;
    for (const Record& block : snapshot.records) {
      if (block.kind != Kind::block) continue;
      EXPECT_TRUE(block.stream() == 9 && block.made == 5 && block.device == 1 && block.has(trait::kTensor));
      seen[block.address - kPool] = {block.size, block.state, block.ended};
    }
    return seen;
  };
  table_.add({.address = kPool, .size = kMiB, .device = 1});
  make(512, 512, true);
  make(2048, 512, true);
  make(0, 1000, false);
  make(4608, 512, true);
  make(4096, 1024, true);
  make(8192, 4096, false);  // and an arena within it
  make(8704, 512, false);
  make(10240, 512, true);
  EXPECT_EQ(blocks(), (Seen{{0, {1000, State::live, kNoStack}},
                            {2048, {512, State::freed, 6}},
                            {4096, {1024, State::freed, 6}},
                            {8192, {4096, State::live, kNoStack}},
                            {8704, {512, State::live, kNoStack}}}));
  for (Size i = 0; i < 1000; ++i) make(16384 + i * 512, 512, false);
  EXPECT_EQ(blocks().size(), 1005U);
  table_.free(kPool, {table_.ticket()});
  EXPECT_EQ(blocks(), Seen{});
}

TEST_F(SharedTable, AnImporterFindsEachLiveExportHoweverFarItHasFallenBehind) {
  ExportFinder finder(0);
  const auto digest = [&](Size range, Size round) { return process_.run << 32 | round << 16 | range; };
  const auto found_at = [&](uint64_t wanted) {
    return finder.find(wanted).value_or(ExportFinder::Found{}).record.address;
  };
  EXPECT_EQ(found_at(digest(1, 0)), 0U);
  Size round = 0;
  for (const Size exports : {1, 2, 1023, 1024, 1025, 3, 2999, 1, 2999, 2999, 5}) {
    ++round;
    for (Size i = 1; i <= exports; ++i) table_.share(kBase + i * 512, digest(i, round));
    for (const Size i : {Size{1}, (exports + 1) / 2, exports})
      EXPECT_EQ(found_at(digest(i, round)), kBase + i * 512);
    EXPECT_EQ(found_at(digest(1, round - 1)), 0U);
  }
  EXPECT_FALSE(ExportFinder(process_.run).find(digest(1, round)));
  table_.free(kBase + 512, {table_.ticket()});
  EXPECT_EQ(found_at(digest(1, round)), 0U);
  EXPECT_EQ(read_snapshot(name_).damage, "");
}

TEST_F(SharedTable, TheFirstVersionIsReadAndALaterOneIsNamed) {
  std::vector<std::byte> all = bytes();
  all[offsetof(layout::Header, version)] = std::byte{1};
  EXPECT_EQ(parse_snapshot(all).records.size(), kRanges);
  all[offsetof(layout::Header, version)] = std::byte{layout::kTableVersion + 1};
  EXPECT_THROW(parse_snapshot(all), TableError);
}

TEST_F(SharedTable, ACleanExitRemovesIt) {
  table_.remove_segment();
  EXPECT_THROW(read_snapshot(name_), TableError);
}

TEST_F(SharedTable, AChangedByteAnywhereInARecordCostsOnlyThatRecord) {
  std::vector<std::byte> all = bytes();
  const Size slot = parse_snapshot(all).slot_offsets[100];
  for (Size i = 0; i < sizeof(layout::Slot); ++i) {
    all[slot + i] ^= std::byte{0x80};
    const Snapshot snapshot = parse_snapshot(all);
    EXPECT_EQ(snapshot.torn, 1U) << "byte " << i;
    EXPECT_EQ(snapshot.records.size(), kRanges - 1);
    all[slot + i] ^= std::byte{0x80};
  }
}

TEST_F(SharedTable, ACutTableGivesWhatCameBeforeTheCut) {
  const std::vector<std::byte> all = bytes();
  const Snapshot snapshot = parse_snapshot(std::span(all).first(100 * kKiB));
  EXPECT_GT(snapshot.records.size(), 500U);
  EXPECT_NE(snapshot.damage, "");
  EXPECT_THROW(parse_snapshot(std::span(all).first(100)), TableError);
}

}  // namespace
}  // namespace memguard::test
