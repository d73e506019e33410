// What the parameters of a kernel in no family are taken for, and whose code it is.
#include <gtest/gtest.h>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

using Roles = std::vector<std::pair<Address, Role>>;

Roles roles_of(const Kernel& kernel, const std::vector<Address>& words) {
  Roles roles;
  for (const KernelArgument& each : arguments_of(kernel, words))
    roles.emplace_back(each.address, kernel.slot(each.slot).role);
  return roles;
}

TEST(Kernel, TypesTellPointersFromNumbers) {
  const Kernel kernel =
      kernel_of("f(float*, float const*, unsigned long, double, float const**, int* const*)", 6);
  EXPECT_EQ(
      roles_of(kernel, {1, 2, 3, 4, 5, 6}),
      (Roles{{1, Role::pointer}, {2, Role::const_pointer}, {5, Role::pointer}, {6, Role::const_pointer}}));
  EXPECT_FALSE(kernel.is_known() || kernel.has_structs() || kernel.takes_no_address());
}

TEST(Kernel, WithoutTypesEveryParameterOf8BytesIsAPointer) {
  const Kernel kernel("add_kernel", std::vector<Parameter>{{0, 8}, {8, 4}, {12, 4}, {16, 8}});
  EXPECT_EQ(roles_of(kernel, {1, 2, 3}), (Roles{{1, Role::pointer}, {3, Role::pointer}}));
  EXPECT_FALSE(kernel.slot(1).may_be_end);
}

TEST(Kernel, ReadsAMangledNameAndTheWordsOfSmallStructs) {
  const Kernel kernel("_Z1fiP1AIiiES1_4View", std::vector<Parameter>{{0, 4}, {8, 8}, {16, 8}, {24, 16}});
  EXPECT_EQ(
      roles_of(kernel, {1, 2, 3, 4, 5}),
      (Roles{{2, Role::pointer}, {3, Role::pointer}, {4, Role::small_struct}, {5, Role::small_struct}}));
  EXPECT_EQ(kernel.short_name(), "f");
  EXPECT_EQ(kernel.slot_text(1), "parameter 2 (A<int, int>*)");
  EXPECT_EQ(kernel.slot_text(3), "byte 8 of parameter 3 (View)");
  EXPECT_TRUE(!kernel.slot(0).may_be_end && kernel.slot(1).may_be_end && kernel.slot(3).may_be_end);
}

TEST(Kernel, ALargeStructIsReadOnlyForThePlausibleWordsOfTheProgramsOwnKernel) {
  const std::vector<Parameter> layout = {{0, 40}};
  const std::vector<Address> words = {42, kBase, ~Address{0}, 0, kHost};
  EXPECT_EQ(roles_of(Kernel("f(Params)", layout), words),
            (Roles{{kBase, Role::large_struct}, {kHost, Role::large_struct}}));
  const Kernel vendors("f(Params)", layout, Maker::vendor);
  EXPECT_EQ(roles_of(vendors, words), Roles{});
  EXPECT_FALSE(vendors.takes_no_address());
}

TEST(Kernel, AStructOfSizesOrOneThatIsNotAlignedHasNoAddress) {
  EXPECT_TRUE(Kernel("f(SizeStride<unsigned int>, long)", std::vector<Parameter>{{0, 32}, {32, 8}})
                  .takes_no_address());
  EXPECT_TRUE(Kernel("f(int, Pair)", std::vector<Parameter>{{0, 4}, {4, 8}}).takes_no_address());
  EXPECT_FALSE(Kernel("f(std::array<char*, 2ul>)", std::vector<Parameter>{{0, 16}}).takes_no_address());
}

TEST(Kernel, NoParametersMeanNoLayoutUnlessTheNameSaysSo) {
  EXPECT_TRUE(kernel_of("_Z1fv", 0).takes_no_address());
  for (const char* symbol : {"_Z1fPf", "plain", ""})
    EXPECT_FALSE(kernel_of(symbol, 0).has_layout() || kernel_of(symbol, 0).takes_no_address()) << symbol;
}

TEST(Kernel, ItsNameMayShowItsMaker) {
  for (const char* name : {"void at::native::f<float>(float*)", "cupy_fill", "triton_per_fused_sum_0"})
    EXPECT_EQ(kernel_of(name, 1).maker(), Maker::framework) << name;
  for (const char* name : {"void mine<at::Half>(at::Half*)", "triton_attention", "flat::f(float*)"})
    EXPECT_EQ(kernel_of(name, 1).maker(), Maker::program) << name;
  const Kernel collective = kernel_of("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)", 1);
  EXPECT_EQ(collective.maker(), Maker::vendor);
  EXPECT_EQ(roles_of(collective, {kBase}), Roles{});
}

TEST(Kernel, ArgumentsThatTheDriverWillRejectAreNotRead) {
  const Address word = kBase;
  for (const Size second : {8, 40}) {
    const Kernel kernel("f", std::vector<Parameter>{{0, 8}, {8, second}});
    EXPECT_EQ(roles_of(kernel, {word}), Roles{});
    const std::array<const void*, 2> listed = {nullptr, &word};
    std::vector<KernelArgument> arguments;
    kernel.read({listed.data()}, arguments);
    EXPECT_TRUE(arguments.empty());
  }
}

}  // namespace
}  // namespace memguard::test
