// Which of the launches that may have been running a fault is laid to, and on what evidence.
#include "analysis/order/kernels/fault.h"

#include <gtest/gtest.h>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

struct Faults : testing::Test, Queues {
  using Blame = std::pair<const Kernel*, Evidence>;
  static constexpr Address kFar = kBase + 64 * kMiB;

  Faults() {
    table.allocate(kBase, 4096);
    table.allocate(kFar, 64 * kMiB);
  }

  Blame blame() {
    if (!fault.flights) fault.flights = schedule->in_flight(kContext);
    suspects = find_suspects(fault, table.view());
    return {suspects.guilty != nullptr ? suspects.guilty->issuer.kernel : nullptr, suspects.evidence};
  }
  Blame blame_at(Address page) {
    fault.place = FaultPlace{Range::of(page, 4096)};
    return blame();
  }

  StreamState& stream = new_stream();
  GpuFault fault;
  Suspects suspects;
  const Kernel scale = kernel_of("scale(float*, float*)", 2);
  const Kernel sum = kernel_of("sum(float*, unsigned long)", 2);
  const Kernel gather = kernel_of("void at::native::gather<float>(float*, long*)", 2);
};

TEST_F(Faults, OneKernelFromOneLineIsNamedAndSoundCopiesAreNoSuspects) {
  write(stream, kBase, 64);
  for (int i = 0; i < 2; ++i) launch(stream, scale, {kBase, kFar});
  EXPECT_EQ(blame(), Blame(&scale, Evidence::marks));
  EXPECT_EQ(suspects.fitting.size(), 2U);
  fault.flights->commands.back().issuer.site = 9;
  EXPECT_EQ(blame().first, nullptr);
}

TEST_F(Faults, NoneIsNamedAmongEqualsOrIfLaunchesAreMissing) {
  launch(stream, scale, {kBase, kFar});
  launch(stream, sum, {kBase, 1});
  EXPECT_EQ(blame_at(kBase + 1024 * kMiB), Blame(nullptr, Evidence::marks));
  EXPECT_EQ(suspects.fitting.size(), 2U);
  fault.flights->commands.pop_back();
  fault.flights->incomplete = true;
  EXPECT_EQ(blame().first, nullptr);
}

TEST_F(Faults, TheLaunchThatReturnedTheErrorComesBeforeAllOtherEvidence) {
  StreamState& other = new_stream();
  launch(stream, scale, {kBase, 0});
  launch(other, gather, {kBase, kFar});
  fault.returned_on = other.key;
  EXPECT_EQ(blame_at(0), Blame(&gather, Evidence::returned));
}

TEST_F(Faults, AnAssertNamesItsKernelAndOtherwiseLeavesAllSuspects) {
  launch(stream, scale, {kBase, 0});
  launch(stream, gather, {kBase, kFar});
  fault.kind = FaultKind::assertion;
  fault.assertion = FailedAssert{"Gather.cu", 1, "void at::native::gather(T *, long *) [with T = float]"};
  EXPECT_EQ(blame(), Blame(&gather, Evidence::assertion));
  fault.assertion->function = "int helper(int)";
  EXPECT_EQ(blame().first, nullptr);
}

TEST_F(Faults, AnAssertInALambdaIsToldByItsFile) {
  const Kernel scatter = kernel_of("void at::native::_scatter_gather_elementwise_kernel<128, 8>(int*)", 1);
  const Kernel index = kernel_of("void at::native::index_elementwise_kernel<128, 4>(int*)", 1);
  for (const Kernel* kernel : {&scatter, &index}) launch(stream, *kernel, {kBase});
  fault.kind = FaultKind::assertion;
  for (const char* function :
       {"operator()", "auto at::f<T>()::lambda [](int)->auto::operator()(int) const [with T = int]"}) {
    fault.assertion = FailedAssert{"cuda/ScatterGatherKernel.cu", 1, function};
    EXPECT_EQ(blame(), Blame(&scatter, Evidence::assertion)) << function;
    fault.assertion->file = "cuda/IndexKernel.cu";
    EXPECT_EQ(blame(), Blame(&index, Evidence::assertion)) << function;
  }
}

TEST_F(Faults, TheAddressPicksTheLaunchWhoseMemoryItIsJustPast) {
  launch(stream, sum, {kBase, 1});
  launch(stream, gather, {kBase, kFar});
  EXPECT_EQ(blame_at(kFar + 64 * kMiB + 4096), Blame(&gather, Evidence::address));
  ASSERT_NE(suspects.argument, nullptr);
  EXPECT_EQ(suspects.argument->slot, 1);
}

TEST_F(Faults, AnAddressInAReservationPicksThePointerIntoItOverANearerOne) {
  constexpr Address kReserved = kFar + 64 * kMiB;
  table.allocate(kReserved, 4096 * kMiB, Kind::reservation);
  table.map(kReserved + 2048 * kMiB, kGranule);
  launch(stream, sum, {kFar, 1});
  launch(stream, scale, {kReserved + 2048 * kMiB, kBase});
  EXPECT_EQ(blame_at(kReserved), Blame(&scale, Evidence::address));
}

TEST_F(Faults, ACountOfZeroIsNoNullPointer) {
  launch(stream, sum, {kBase, 0});
  launch(stream, scale, {kBase, 0});
  EXPECT_EQ(blame(), Blame(&scale, Evidence::arguments));
  EXPECT_EQ(blame_at(0), Blame(&scale, Evidence::address));
}

TEST_F(Faults, TheNullsThatTritonAndNumbaAddAreNoBadArguments) {
  const std::vector<Parameter> layout = {{0, 8}, {8, 8}, {16, 8}};
  const Kernel by_launcher("add_rows", layout, Maker::program, true);
  const Kernel by_name("triton_poi_fused_add_0", layout);
  for (const Kernel* kernel : {&by_launcher, &by_name}) launch(stream, *kernel, {kBase, 0, 0});
  const Kernel numbas = kernel_of("_ZN8__main__3putB2v1E5ArrayIfLi1E1C7mutable7alignedE", 7);
  launch(stream, numbas, {0, 0, 8, 4, kBase, 8, 4});
  launch(stream, scale, {kBase, kFar});
  EXPECT_EQ(blame(), Blame(nullptr, Evidence::own_kernel));
  EXPECT_EQ(blame_at(0), Blame(nullptr, Evidence::own_kernel));
  fault.flights.reset();
  launch(stream, by_launcher, {0, 0, 0});
  EXPECT_EQ(blame_at(0), Blame(&by_launcher, Evidence::address));
  EXPECT_EQ(suspects.argument->slot, 0);
}

TEST_F(Faults, ANullArgumentDoesNotClearAKernelThatMayHaveOneInAStruct) {
  const Kernel with_struct("f(Params)", std::vector<Parameter>{{0, 40}});
  launch(stream, with_struct, {0, 0, 0, 0, 0});
  launch(stream, scale, {kBase, 0});
  EXPECT_EQ(blame_at(0).first, nullptr);
}

TEST_F(Faults, WithoutAnAddressAHostOrFreedArgumentDecides) {
  launch(stream, sum, {kBase, 1});
  launch(stream, gather, {kFar, kHost});
  EXPECT_EQ(blame(), Blame(&sum, Evidence::own_kernel));
  fault.host_addresses = {kHost};
  EXPECT_EQ(blame(), Blame(&gather, Evidence::arguments));
  fault.host_addresses.clear();
  table.free(kFar, table.now());
  EXPECT_EQ(blame(), Blame(&gather, Evidence::arguments));
}

TEST_F(Faults, AMisalignedPointerExplainsOnlyAMisalignedAccess) {
  launch(stream, sum, {kBase, 1});
  launch(stream, scale, {kBase, kFar + 2});
  EXPECT_EQ(blame().first, nullptr);
  fault.kind = FaultKind::misaligned;
  EXPECT_EQ(blame(), Blame(&scale, Evidence::arguments));
}

TEST_F(Faults, AKernelWhoseKnownBytesAreLiveIsCleared) {
  const Kernel copy("cupy_copy__float32_float32", std::vector<Parameter>{{0, 32}, {32, 32}, {64, 24}});
  launch(stream, copy, {kBase, 8, 8, 4, kFar, 8, 8, 4, 8, 8, 0});
  launch(stream, gather, {kBase, kFar});
  EXPECT_EQ(blame(), Blame(&gather, Evidence::known_bytes));
}

TEST(WrappedElement, IsTheSizeAtWhichANegativeIndexOf32BitsLeadsBackIntoTheBlock) {
  for (const Size element : {1, 2, 4, 8}) {
    const Size half_turn = element << 31;
    MemoryAccess pointer{.bytes = Range::of(kBase, half_turn + kMiB), .address = kBase, .how = How::pointer};
    const Range page = Range::of(kBase - half_turn + 4096, 4096);
    EXPECT_EQ(wrapped_element(pointer, page), element);
    EXPECT_EQ(wrapped_element(pointer, Range::of(pointer.bytes.end, 4096)), 0U);
    EXPECT_EQ(wrapped_element({pointer.bytes, kBase, 0, 0, How::write}, page), 0U);
    pointer.bytes.end = kBase + half_turn;  // no index into it wraps
    EXPECT_EQ(wrapped_element(pointer, page), 0U);
  }
}

}  // namespace
}  // namespace memguard::test
