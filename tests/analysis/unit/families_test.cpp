// Launches of PyTorch 2.11 and CuPy 14, with the names and layouts that the driver gave for them on a GPU.
#include <gtest/gtest.h>

#include <map>

#include "analysis/core/text/text.h"
#include "analysis/order/kernels/kernel.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

constexpr Address kOut = kBase;
constexpr Address kOut2 = kBase + kMiB;
constexpr Address kIn = kBase + 2 * kMiB;
constexpr Address kIn2 = kBase + 3 * kMiB;

struct RealLaunch {
  std::string_view code;
  std::string_view name;  // $ stands for at::native::, and @ for its anonymous namespace
  std::vector<Parameter> layout;
  std::map<size_t, uint64_t> words;  // by offset; all others hold a leftover address
  std::string_view uses;             // + stands for "at least"
  unsigned grid_x = 1;
  unsigned grid_y = 1;

  Kernel kernel() const {
    std::string full;
    for (const char letter : name)
      full += letter == '$'   ? "at::native::"
              : letter == '@' ? "at::native::(anonymous namespace)::"
                              : std::string(1, letter);
    return {full, layout};
  }

  std::string seen_by(const Kernel& kernel, bool listed) const {
    const std::map<Address, std::string_view> names = {
        {kOut, "out"}, {kOut2, "out2"}, {kIn, "in"}, {kIn2, "in2"}};
    std::vector<uint64_t> packed((layout.back().offset + layout.back().size + 7) / 8, kBase + 9 * kMiB);
    for (const auto& [offset, word] : words) packed.at(offset / 8) = word;
    const std::span bytes = std::as_bytes(std::span(packed));
    std::vector<const void*> pointers;
    pointers.reserve(layout.size());
    for (const Parameter& parameter : layout) pointers.push_back(&bytes[parameter.offset]);
    std::string text;
    std::vector<KernelArgument> arguments;
    kernel.read({listed ? pointers.data() : nullptr, bytes, grid_x, grid_y}, arguments);
    for (const KernelArgument& argument : arguments) {
      const ArgumentSlot& slot = kernel.slot(argument.slot);
      text += concat(text.empty() ? "" : ", ",
                     names.contains(argument.address) ? names.at(argument.address) : "leftover");
      text += slot.role == Role::large_struct ? " hint"
              : slot.role > Role::write       ? " pointer"
                                              : concat(slot.role == Role::read ? " read " : " write ",
                                                 argument.size, slot.at_least ? "+" : "");
    }
    return text;
  }

  bool gets_roles() const {
    const std::string seen = seen_by(kernel(), true);
    return seen.find(" read ") != std::string::npos || seen.find(" write ") != std::string::npos;
  }
};

std::vector<RealLaunch> launches_in_families() {
  return {
      // Dense
      {"x + y",
       "void $vectorized_elementwise_kernel<4, $CUDAFunctor_add<float>, std::array<char*, 3ul> >(int, "
       "$CUDAFunctor_add<float>, std::array<char*, 3ul>)",
       {{0, 4}, {4, 4}, {8, 24}},
       {{0, 1000}, {8, kOut}, {16, kIn}, {24, kIn2}},
       "out write 4000, in read 4000, in2 read 4000"},
      {"x * 3",
       "void $vectorized_elementwise_kernel<4, $AUnaryFunctor<float, float, float, "
       "$binary_internal::MulFunctor<float> >, std::array<char*, 2ul> >(int, $AUnaryFunctor<float, float, "
       "float, $binary_internal::MulFunctor<float> >, std::array<char*, 2ul>)",
       {{0, 4}, {4, 8}, {16, 16}},
       {{0, 1000}, {16, kOut}, {24, kIn}},
       "out write 4000, in read 4000"},
      {"x.bfloat16()",
       "void $vectorized_elementwise_kernel<8, "
       "$bfloat16_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda(float)#1}, std::array<char*, 2ul> "
       ">(int, $bfloat16_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda(float)#1}, std::array<char*, "
       "2ul>)",
       {{0, 4}, {4, 1}, {8, 16}},
       {{0, 1000}, {8, kOut}, {16, kIn}},
       "out write 2000, in read 4000"},
      {"x.fill_(2)",
       "void $vectorized_elementwise_kernel<4, $FillFunctor<float>, std::array<char*, 1ul> >(int, "
       "$FillFunctor<float>, std::array<char*, 1ul>)",
       {{0, 4}, {4, 4}, {8, 8}},
       {{0, 1000}, {8, kOut}},
       "out write 4000"},
      {"x > y",
       "void $vectorized_elementwise_kernel<4, @CompareFunctor<float>, std::array<char*, 3ul> >(int, "
       "@CompareFunctor<float>, std::array<char*, 3ul>)",
       {{0, 4}, {4, 4}, {8, 24}},
       {{0, 1000}, {8, kOut}, {16, kIn}, {24, kIn2}},
       "out write 1000, in read 4000, in2 read 4000"},
      {"x > 1",
       "void $vectorized_elementwise_kernel<4, $compare_scalar_kernel<float>(at::TensorIteratorBase&, "
       "@OpType, float)::{lambda(float)#1}, std::array<char*, 2ul> >(int, "
       "$compare_scalar_kernel<float>(at::TensorIteratorBase&, @OpType, float)::{lambda(float)#1}, "
       "std::array<char*, 2ul>)",
       {{0, 4}, {8, 16}, {24, 16}},
       {{0, 1000}, {24, kOut}, {32, kIn}},
       "out write 1000+, in read 4000"},
      {"x == y",
       "void $vectorized_elementwise_kernel<4, $BinaryFunctor<float, float, bool, @CompareEqFunctor<float> "
       ">, std::array<char*, 3ul> >(int, $BinaryFunctor<float, float, bool, @CompareEqFunctor<float> >, "
       "std::array<char*, 3ul>)",
       {{0, 4}, {4, 4}, {8, 24}},
       {{0, 1000}, {8, kOut}, {16, kIn}, {24, kIn2}},
       "out write 1000, in read 4000, in2 read 4000"},
      {"torch.where(mask, x, x)",
       "void $vectorized_elementwise_kernel<4, "
       "@where_kernel_impl(at::TensorIterator&)::{lambda()#1}::operator()() "
       "const::{lambda()#11}::operator()() const::{lambda(bool, float, float)#1}, std::array<char*, 4ul> "
       ">(int, @where_kernel_impl(at::TensorIterator&)::{lambda()#1}::operator()() "
       "const::{lambda()#11}::operator()() const::{lambda(bool, float, float)#1}, std::array<char*, 4ul>)",
       {{0, 4}, {8, 8}, {16, 32}},
       {{0, 1000}, {16, kOut}, {24, kIn2}, {32, kIn}, {40, kIn}},
       "out write 4000, in2 read 1000, in read 4000, in read 4000"},
      // Unrolled
      {"x[1:] + y[1:]",
       "void $unrolled_elementwise_kernel<$CUDAFunctor_add<float>, std::array<char*, 3ul>, 4, "
       "TrivialOffsetCalculator<2, unsigned int>, TrivialOffsetCalculator<1, unsigned int>, "
       "$memory::LoadWithoutCast, $memory::StoreWithoutCast>(int, $CUDAFunctor_add<float>, std::array<char*,"
       " 3ul>, TrivialOffsetCalculator<2, unsigned int>, TrivialOffsetCalculator<1, unsigned int>, "
       "$memory::LoadWithoutCast, $memory::StoreWithoutCast)",
       {{0, 4}, {4, 4}, {8, 24}, {32, 1}, {33, 1}, {34, 1}, {35, 1}},
       {{0, 999}, {8, kOut}, {16, kIn}, {24, kIn2}},
       "out write 3996, in read 3996, in2 read 3996"},
      {"x.bfloat16() + y",
       "void $unrolled_elementwise_kernel<$CUDAFunctor_add<float>, std::array<char*, 3ul>, 4, "
       "TrivialOffsetCalculator<2, unsigned int>, TrivialOffsetCalculator<1, unsigned int>, "
       "$memory::LoadWithCast<2>, $memory::StoreWithCast<1> >(int, $CUDAFunctor_add<float>, "
       "std::array<char*, 3ul>, TrivialOffsetCalculator<2, unsigned int>, TrivialOffsetCalculator<1, "
       "unsigned int>, $memory::LoadWithCast<2>, $memory::StoreWithCast<1>)",
       {{0, 4}, {4, 4}, {8, 24}, {32, 1}, {33, 1}, {36, 12}, {48, 8}},
       {{0, 1000}, {8, kOut}, {16, kIn}, {24, kIn2}},
       "out write 1000+, in read 1000+, in2 read 1000+"},
      // Strided
      {"m + m[0]",
       "void $elementwise_kernel<128, 2, $gpu_kernel_impl_nocast<$CUDAFunctor_add<float> "
       ">(at::TensorIteratorBase&, $CUDAFunctor_add<float> const&)::{lambda(int)#1}>(int, "
       "$gpu_kernel_impl_nocast<$CUDAFunctor_add<float> >(at::TensorIteratorBase&, $CUDAFunctor_add<float> "
       "const&)::{lambda(int)#1})",
       {{0, 4}, {8, 648}},
       {{0, 3072}, {616, kOut}, {624, kIn}, {632, kIn2}},
       "out write 1+, in read 1+, in2 read 1+"},
      {"abs(m[:5, :5])",
       "void $elementwise_kernel<128, 2, $gpu_kernel_impl_nocast<$AbsFunctor<float> "
       ">(at::TensorIteratorBase&, $AbsFunctor<float> const&)::{lambda(int)#1}>(int, "
       "$gpu_kernel_impl_nocast<$AbsFunctor<float> >(at::TensorIteratorBase&, $AbsFunctor<float> "
       "const&)::{lambda(int)#1})",
       {{0, 4}, {8, 536}},
       {{0, 25}, {512, kOut}, {520, kIn}},
       "out write 1+, in read 1+"},
      // Reduce
      {"m.mean()",
       "void $reduce_kernel<512, 1, $ReduceOp<float, $MeanOps<float, float, float, float>, unsigned int, "
       "float, 4, 4> >($ReduceOp<float, $MeanOps<float, float, float, float>, unsigned int, float, 4, 4>)",
       {{0, 1048}},
       {{984, kIn}, {992, kOut}, {1008, 0}, {1016, kOut2}, {1024, kIn2}},
       "out write 1+, in read 1+, out2 hint, in2 hint"},
      {"m.argmax()",
       "void $reduce_kernel<512, 1, $ReduceOp<float, $ArgMaxOps<float>, unsigned int, long, 4, 4> "
       ">($ReduceOp<float, $ArgMaxOps<float>, unsigned int, long, 4, 4>)",
       {{0, 1064}},
       {{1000, kIn}, {1008, kOut}, {1024, 0}, {1032, 0}, {1040, 0}},
       "out write 1+, in read 1+"},
      // Foreach
      {"torch._foreach_add_([x, y], [z, z])",
       "void @multi_tensor_apply_kernel<@TensorListMetadata<2>, @BinaryOpListAlphaFunctor<float, 2, 2, 0>, "
       "std::plus<float>, float>(@TensorListMetadata<2>, @BinaryOpListAlphaFunctor<float, 2, 2, 0>, "
       "std::plus<float>, float)",
       {{0, 3144}, {3144, 1}, {3145, 1}, {3148, 4}},
       {{0, kOut}, {8, kOut2}, {512, kIn}, {520, kIn}, {1024, 1000}, {1032, 500}, {1536, 0x100}},
       "out write 4000, out2 write 2000, in read 4000, in read 2000",
       2},
      {"torch._foreach_sqrt([x]), in two blocks",
       "void @multi_tensor_apply_kernel<@TensorListMetadata<2>, @UnaryOpFunctor<float, 2, 1, 1>, "
       "$Sqrt<float> >(@TensorListMetadata<2>, @UnaryOpFunctor<float, 2, 1, 1>, $Sqrt<float>)",
       {{0, 3144}, {3144, 1}, {3145, 1}},
       {{0, kIn}, {512, kOut}, {1024, 70000}, {1536, 0}},
       "in read 280000, out write 280000",
       2},
      {"torch._foreach_div_([x, y], [2.0, 3.0])",
       "void @multi_tensor_apply_kernel<@TensorListScalarListMetadata<float, 1>, "
       "@BinaryOpScalarListFunctor<float, 1, 1, 0>, std::divides<float> "
       ">(@TensorListScalarListMetadata<float, 1>, @BinaryOpScalarListFunctor<float, 1, 1, 0>, "
       "std::divides<float>)",
       {{0, 3520}, {3520, 1}, {3521, 1}},
       {{0, kOut}, {8, kOut2}, {768, 1000}, {776, 500}, {1920, 0x100}},
       "out write 4000, out2 write 2000",
       2},
      {"torch._foreach_copy_([h], [x])",
       "void @multi_tensor_apply_kernel<@TensorListMetadata<2>, @CopyFunctor<c10::BFloat16, float, 2, 1, 1>,"
       " $Copy<c10::BFloat16, float> >(@TensorListMetadata<2>, @CopyFunctor<c10::BFloat16, float, 2, 1, 1>, "
       "$Copy<c10::BFloat16, float>)",
       {{0, 3144}, {3144, 1}, {3145, 1}},
       {{0, kIn}, {512, kOut}, {1024, 1000}, {1536, 0}},
       "in read 4000, out write 2000"},
      {"torch._foreach_norm([x])",
       "void @multi_tensor_apply_kernel<@TensorListMetadata<1>, $LpNormFunctor<float, ($NormType)1, float, "
       "1, 1, 0>, float*, int>(@TensorListMetadata<1>, $LpNormFunctor<float, ($NormType)1, float, 1, 1, 0>, "
       "float*, int)",
       {{0, 3368}, {3368, 1}, {3376, 8}, {3384, 4}},
       {{0, kIn}, {880, 1000}, {1760, 0}, {3376, kOut}},
       "in read 4000, out pointer"},
      // Cat
      {"torch.cat([cache, key], 2)",
       "void @CatArrayBatchedCopy_vectorized<@OpaqueType<4u>, unsigned int, 3, 128, 1, 16, 4>(char*, "
       "@CatArrInputTensorMetadata<@OpaqueType<4u>, unsigned int, 128, 1>, @TensorSizeStride<unsigned int, "
       "4u>, int, unsigned int)",
       {{0, 8}, {8, 2720}, {2728, 32}, {2760, 4}, {2764, 4}},
       {{0, kOut}, {8, kIn}, {16, kIn2}, {2056, 0x10000002000}},
       "out write 1+, in read 32768, in2 read 1024",
       16,
       2},
      {"torch.cat([m.t(), empty])",
       "void @CatArrayBatchedCopy<@OpaqueType<4u>, unsigned int, 2, 64, 64>(@OpaqueType<4u>*, "
       "@CatArrInputTensorMetadata<@OpaqueType<4u>, unsigned int, 64, 64>, @TensorSizeStride<unsigned int, "
       "4u>, int, unsigned int)",
       {{0, 8}, {8, 3392}, {3400, 32}, {3432, 4}, {3436, 4}},
       {{0, kOut}, {8, kIn}, {1032, 3072}},
       "out write 1+, in read 1+",
       264,
       2},
      // CuPy
      {"a * 2",
       "cupy_multiply__float32_float_float32",
       {{0, 32}, {32, 4}, {40, 32}, {72, 24}},
       {{0, kIn}, {8, 1000}, {24, 4}, {40, kOut}, {48, 1000}, {64, 4}},
       "in read 4000+, out write 4000+"},
      {"a.astype('f8')",
       "cupy_copy__float32_float64",
       {{0, 32}, {32, 32}, {64, 24}},
       {{0, kIn}, {8, 1000}, {24, 4}, {32, kOut}, {40, 1000}, {56, 8}},
       "in read 4000+, out write 8000+"},
      {"a[::2].copy()",
       "cupy_copy__float32_float32",
       {{0, 32}, {32, 32}, {64, 24}},
       {{0, kIn}, {8, 500}, {24, 8}, {32, kOut}, {40, 500}, {56, 4}},
       "in read 4+, out write 2000+"},
      {"c.T + 1",
       "cupy_add__float32_float_float32",
       {{0, 48}, {48, 4}, {56, 48}, {104, 40}},
       {{0, kIn}, {8, 3072}, {56, kOut}, {64, 3072}},
       "in read 4+, out write 4+"},
  };
}

std::vector<RealLaunch> launches_with_two_outputs() {
  return {
      {"torch.frexp(x)",
       "void @unrolled_elementwise_kernel_for_multi_outputs<2, "
       "$frexp_kernel_cuda(at::TensorIteratorBase&)::{lambda()#1}::operator()() "
       "const::{lambda()#2}::operator()() const::{lambda(float)#1}, std::array<char*, 3ul>, "
       "TrivialOffsetCalculator<1, unsigned int>, TrivialOffsetCalculator<2, unsigned int> >(int, "
       "$frexp_kernel_cuda(at::TensorIteratorBase&)::{lambda()#1}::operator()() "
       "const::{lambda()#2}::operator()() const::{lambda(float)#1}, std::array<char*, 3ul>, "
       "TrivialOffsetCalculator<1, unsigned int>, TrivialOffsetCalculator<2, unsigned int>)",
       {{0, 4}, {8, 8}, {16, 24}, {40, 1}, {41, 1}}},
      {"m.max(0)",
       "void $reduce_kernel<128, 4, $ReduceOp<float, $MaxOps<float>, unsigned int, float, 4, 4> "
       ">($ReduceOp<float, $MaxOps<float>, unsigned int, float, 4, 4>)",
       {{0, 1064}}},
      {"torch.var_mean(m)",
       "void $reduce_kernel<512, 1, $ReduceOp<float, $WelfordOps<float, float, int, "
       "cuda::std::__4::pair<float, float> >, unsigned int, float, 2, 2> >($ReduceOp<float, "
       "$WelfordOps<float, float, int, cuda::std::__4::pair<float, float> >, unsigned int, float, 2, 2>)",
       {{0, 1064}}},
      {"cupy.divmod(a, b)",
       "cupy_divmod__float32_float32_float32_float32",
       {{0, 32}, {32, 32}, {64, 32}, {96, 32}, {128, 24}}},
  };
}

TEST(Families, GiveRolesAndExtentsToJustTheSlotsThatALaunchUses) {
  for (const RealLaunch& launch : launches_in_families()) {
    const Kernel kernel = launch.kernel();
    for (const bool listed : {false, true})
      EXPECT_EQ(launch.seen_by(kernel, listed), launch.uses) << launch.code;
    EXPECT_EQ(kernel.is_known(), !launch.uses.ends_with("pointer")) << launch.code;
    EXPECT_EQ(kernel.maker(), Maker::framework) << launch.code;
  }
}

TEST(Families, LeaveOutLambdasThatHavePointersOfTheirOwn) {
  const RealLaunch launch{
      "x.masked_scatter_(mask, source)",
      "void $vectorized_elementwise_kernel<4, $launch_masked_scatter_kernel(at::TensorBase "
      "const&)::{lambda(float, bool, long)#1}, std::array<char*, 4ul> >(int, "
      "$launch_masked_scatter_kernel(at::TensorBase const&)::{lambda(float, bool, long)#1}, "
      "std::array<char*, 4ul>)",
      {{0, 4}, {8, 8}, {16, 32}}};
  EXPECT_FALSE(launch.kernel().is_known());
}

TEST(Families, LeaveOutKernelsWithTwoOutputs) {
  for (const RealLaunch& launch : launches_with_two_outputs())
    EXPECT_FALSE(launch.kernel().is_known() || launch.gets_roles()) << launch.code;
}

TEST(Families, LeaveOutKernelsWhoseOperandsHaveAnotherSize) {
  for (RealLaunch launch : launches_in_families()) {
    if (launch.name.starts_with("cupy_")) continue;  // an array's size depends on its dimensions
    const bool is_dense = launch.name.find("array<char*") != std::string_view::npos;
    const auto grown =
        is_dense ? launch.layout.begin() + 2 : std::ranges::max_element(launch.layout, {}, &Parameter::size);
    grown->size += 400;
    std::for_each(grown + 1, launch.layout.end(), [](Parameter& later) { later.offset += 400; });
    EXPECT_FALSE(launch.kernel().is_known() || launch.gets_roles()) << launch.code;
  }
}

TEST(Families, LeaveOutKernelsWithAnotherParameter) {
  for (RealLaunch launch : launches_in_families()) {
    launch.layout.push_back({4096, 8});
    EXPECT_FALSE(launch.kernel().is_known() || launch.gets_roles()) << launch.code;
  }
}

TEST(Families, TakeALambdasResultToBeAsWideAsItsInputsOnlyIfTheyKnowItsOperation) {
  const auto uses_of = [](std::string_view home) {
    const std::string name = concat("void $vectorized_elementwise_kernel<4>(int, $", home,
                                    "_kernel_cuda()::{lambda(c10::Half, int)#1}, std::array<char*, 3ul>)");
    const RealLaunch launch{"", name, {{0, 4}, {4, 1}, {8, 24}}, {{0, 10}, {8, kOut}, {16, kIn}, {24, kIn2}}};
    return launch.seen_by(launch.kernel(), true);
  };
  EXPECT_EQ(uses_of("exp"), "out write 40, in read 20, in2 read 40");
  EXPECT_EQ(uses_of("ldexp"), "out write 10+, in read 20, in2 read 40");
}

TEST(Families, ReadNoListPastItsLength) {
  for (RealLaunch launch : launches_in_families()) {
    if (launch.layout.back().offset < 2048) continue;
    launch.grid_x = launch.grid_y = 1000;
    EXPECT_EQ(launch.seen_by(launch.kernel(), true).find(" read "), std::string::npos) << launch.code;
  }
}

}  // namespace
}  // namespace memguard::test
