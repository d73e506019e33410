#include <gtest/gtest.h>

#include "analysis/checks/fast_path.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

State state_at(const Table& table, Address address) {
  const Table::View view = table.view();
  return view.at(address) != nullptr ? view.at(address)->state : State::unused;
}

TEST(Table, ALateFreeLeavesTheNextOwnersRecordAlone) {
  TestTable table;
  table.allocate(kBase, 512);
  const Ending before_the_driver_call = table.now();
  table.allocate(kBase, 256);  // another thread was handed the address first
  EXPECT_FALSE(table.free(kBase, before_the_driver_call));
  EXPECT_EQ(table.view().live_at(kBase)->size, 256U);
  EXPECT_EQ(state_at(table, kBase + 300), State::unused);
}

TEST(Table, ALateAddressFreeLeavesANewAllocationInItAlone) {
  TestTable table;
  table.allocate(kBase, kGranule, Kind::reservation);
  const Ending ending = table.now();
  table.allocate(kBase + 512, 512);
  table.free_reservation(kBase, ending);
  EXPECT_EQ(state_at(table, kBase + 512), State::live);
  EXPECT_EQ(table.view().reservation_at(kBase), nullptr);
}

TEST(Table, AnImportLivesUntilItIsClosedAsOftenAsItWasOpened) {
  TestTable table;
  const auto open = [&](uint64_t digest) {
    table.add({.address = kBase, .size = 512, .handle = digest, .kind = Kind::import});
  };
  for (const uint64_t digest : {5, 5, 7, 7, 7}) open(digest);  // the first one ended unseen
  for (int close = 0; close < 2; ++close) {
    EXPECT_FALSE(table.free(kBase, table.now()));
    EXPECT_EQ(state_at(table, kBase), State::live);
  }
  EXPECT_EQ(table.free(kBase, table.now()), Kind::import);
  EXPECT_EQ(state_at(table, kBase), State::freed);
}

TEST(Table, ReuseOfAPartLeavesTheRestFreed) {
  TestTable table;
  table.allocate(kBase, 4096);
  table.free(kBase, table.now(7));
  table.allocate(kBase + 1024, 1024);
  EXPECT_EQ(state_at(table, kBase), State::freed);
  EXPECT_EQ(state_at(table, kBase + 1024), State::live);
  EXPECT_EQ(table.view().at(kBase + 2048)->ended, 7U);
}

TEST(Table, HistoryIsBoundedAndItsSlotsAreReused) {
  TestTable table;
  Size settled = 0;
  for (Size i = 0; i < 5 * RecordStore::kHistory; ++i) {
    table.allocate(kBase + i * 512, 512);
    table.free(kBase + i * 512, table.now());
    if (i == 2 * RecordStore::kHistory) settled = table.view().bytes();
  }
  EXPECT_EQ(table.view().bytes(), settled);
  EXPECT_EQ(state_at(table, kBase + (4 * RecordStore::kHistory - 1) * 512), State::unused);
  EXPECT_EQ(state_at(table, kBase + 4 * RecordStore::kHistory * 512), State::freed);
}

TEST(Table, ARangeTakesAtMost256Bytes) {
  constexpr Size kMade = 100'000;
  TestTable table;
  for (Size i = 0; i < kMade; ++i) table.allocate(kBase + i * 512, 512);
  EXPECT_LE(table.view().bytes() / kMade, 256U);
}

TEST(Table, AContextTakesOnlyItsOwnMemoryAlong) {
  TestTable table;
  table.allocate(kBase, 512, Kind::plain, 1);
  table.allocate(kBase + 512, 512, Kind::plain, 2);
  table.allocate(kBase + 1024, 512, Kind::pool);
  table.end_context(Vendor::hip, 2, table.now());
  table.end_context(Vendor::cuda, 1, table.now());
  EXPECT_EQ(state_at(table, kBase), State::reset);
  EXPECT_EQ(state_at(table, kBase + 512), State::live);
  EXPECT_EQ(state_at(table, kBase + 1024), State::live);
}

TEST(Table, RetainingAHandleAllowsOneMoreRelease) {
  TestTable table;
  table.allocate(42, kGranule, Kind::handle);
  table.add({.address = kBase, .size = kGranule, .handle = 42, .kind = Kind::mapping});
  table.retain_handle(42, kBase, kNoStack);
  table.release_handle(42, table.now());
  EXPECT_TRUE(table.view().handle(42)->live());
  table.release_handle(42, table.now());
  EXPECT_FALSE(table.view().handle(42)->live());
  EXPECT_EQ(state_at(table, kBase), State::live);
  table.retain_handle(42, kBase, kNoStack);
  EXPECT_TRUE(table.view().handle(42)->live());
}

TEST(Table, AWriteALaunchOrSharingEndsFreshness) {
  TestTable table;
  const auto fresh = [&](Address address) {
    const Table::View view = table.view();
    return view.is_fresh(*view.live_at(address));
  };
  for (Size i = 0; i < 3; ++i) table.allocate(kBase + i * 512, 512);
  table.mark_written(Range::of(kBase + 8, 1));
  table.share(kBase + 512, 9);
  EXPECT_FALSE(fresh(kBase));
  EXPECT_FALSE(fresh(kBase + 512));
  EXPECT_TRUE(fresh(kBase + 1024));
  table.note_launch();
  table.allocate(kBase + 2048, 512);
  EXPECT_FALSE(fresh(kBase + 1024));
  EXPECT_TRUE(fresh(kBase + 2048));
}

TEST(Table, RightsAreSetOnlyUpToAHole) {
  TestTable table;
  for (const Size block : {0, 1, 3}) table.map(kBase + block * kGranule, kGranule, Access::none);
  table.set_access(Range::of(kBase, 4 * kGranule), mask_of(0), Access::write);
  EXPECT_EQ(table.view().live_at(kBase + kGranule)->access(), Access::write);
  EXPECT_EQ(table.view().live_at(kBase + 3 * kGranule)->access(), Access::none);
}

TEST(Table, WhatIsLearnedGivesWayToNewerRecords) {
  TestTable table;
  const uint64_t ticket = table.ticket();
  table.allocate(kBase, 512);
  table.learn({.address = kBase, .size = 4096, .kind = Kind::external}, ticket);
  table.forget(Range::of(kBase, 4096), ticket);
  EXPECT_EQ(table.view().live_at(kBase)->kind, Kind::plain);
}

TEST(FastPath, FollowsEveryChangeToACachedRange) {
  TestTable table;
  RangeCache cache;
  const auto clear = [&](Size size) {
    return clear_quickly(table, cache, linear(kBase, kHost, size), false).clear;
  };
  table.map(kBase, kGranule);
  EXPECT_TRUE(clear(kGranule));
  EXPECT_FALSE(clear(kGranule + 1));
  table.set_access(Range::of(kBase, kGranule), mask_of(0), Access::read);
  EXPECT_FALSE(clear(1));
  table.set_access(Range::of(kBase, kGranule), mask_of(0), Access::write);
  EXPECT_TRUE(clear(1));
  table.unmap(Range::of(kBase, kGranule), table.now());
  EXPECT_FALSE(clear(1));
  table.allocate(kBase, 512);
  EXPECT_TRUE(clear(512));
  EXPECT_FALSE(clear(513));
}

TEST(FastPath, LearnsPageableMemoryBesideARegistration) {
  TestTable table;
  RangeCache cache;
  table.allocate(kBase, 512);
  table.allocate(kHost, 4096, Kind::registration);
  const Transfer upload = linear(kBase, kHost + 8192, 512);
  EXPECT_FALSE(clear_quickly(table, cache, upload, false).clear);
  table.note_pageable(kHost + 8192);
  EXPECT_TRUE(clear_quickly(table, cache, upload, false).clear);
  table.allocate(kHost + 8192, 256, Kind::pinned);
  EXPECT_FALSE(clear_quickly(table, cache, upload, false).clear);
}

}  // namespace
}  // namespace memguard::test
