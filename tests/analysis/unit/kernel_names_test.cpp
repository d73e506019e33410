#include "analysis/core/text/kernel_names.h"

#include <gtest/gtest.h>

#include "analysis/core/text/text.h"

namespace memguard::test {
namespace {

// "@" stands for at::native::, and "~" for the anonymous namespace within it.
std::string operation_named(std::string_view brief) {
  std::string name;
  for (const char letter : brief) {
    if (letter == '@' || letter == '~') name += "at::native::";
    if (letter == '~') name += "(anonymous namespace)::";
    if (letter != '@' && letter != '~') name += letter;
  }
  return operation_of(name);
}

using Namings = std::initializer_list<std::pair<const char*, const char*>>;

TEST(KernelNames, ElementwiseKernelsHaveTheirFunctors) {
  for (const auto& [functor, operation] : Namings{
           {"@CUDAFunctor_add<float>", "add"},
           {"@CUDAFunctorOnSelf_add<long>", "add"},
           {"@FillFunctor<c10::BFloat16>", "fill"},
           {"@BinaryFunctor<float, float, float, @binary_internal::MulFunctor<float> >", "mul"},
           {"@BUnaryFunctor<c10::Half, c10::Half, c10::Half, @binary_internal::DivFunctor<float> >", "div"},
           {"@tanh_kernel_cuda(at::TensorIteratorBase&)::{lambda()#2}::operator()() const::{lambda(float)#1}",
            "tanh"},
           {"@GeluCUDAKernelImpl(at::TensorIteratorBase&, @GeluType)::{lambda(float)#1}", "gelu"},
           {"~silu_backward_kernel(at::TensorIteratorBase&)::{lambda(float, float)#1}", "silu_backward"},
           {"~pow_tensor_scalar_kernel_impl<float, float>(at::TensorIteratorBase&, float)::{lambda(float)#1}",
            "pow"},
           {"~launch_clamp_scalar(at::TensorIteratorBase&, c10::Scalar)::{lambda(float)#1}", "clamp"},
           {"@direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda(long)#1}", "copy"},
           {"@bfloat16_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda(float)#1}", "copy"},
           {"mine::Twice<c10::BFloat16>", ""}}) {
    const std::string dense = concat(functor, ", std::array<char*, 2ul>");
    EXPECT_EQ(
        operation_named(concat("void @vectorized_elementwise_kernel<4, ", dense, " >(int, ", dense, ')')),
        operation);
    const std::string strided = concat("@gpu_kernel_impl_nocast<", functor, " >(at::TensorIteratorBase&, ",
                                       functor, " const&)::{lambda(int)#1}");
    EXPECT_EQ(operation_named(concat("void @elementwise_kernel<128, 2, ", strided, ">(int, ", strided, ')')),
              operation);
  }
}

TEST(KernelNames, ForeachKernelsSaySo) {
  for (const auto& [functors, operation] : Namings{
           {"~BinaryOpListAlphaFunctor<float, 2, 2, 0>, std::plus<float>, float", "foreach add"},
           {"~PointwiseOpScalarFunctor<float, 3, 3, 0>, std::multiplies<float>, float", "foreach addcmul"},
           {"~UnaryOpFunctor<float, 2, 1, 1>, @Sqrt<float> ", "foreach sqrt"},
           {"~TernaryOpScalarFunctor<float, 2, 2, 0>, @LerpFunctor<float>, float", "foreach lerp"},
           {"~FusedAdamMathFunctor<float, 4, (@ADAM_MODE)1, false>, float*, double", "fused adam"}}) {
    const std::string arguments = concat("~TensorListMetadata<2>, ", functors);
    EXPECT_EQ(operation_named(concat("void ~multi_tensor_apply_kernel<", arguments, ">(", arguments, ')')),
              operation);
  }
}

TEST(KernelNames, OtherKernelsOfPyTorch) {
  for (
      const auto& [name, operation] : Namings{
          {"void @reduce_kernel<512, 1, @ReduceOp<float, @func_wrapper_t<float, @sum_functor<float, float, "
           "float>::"
           "operator()(at::TensorIterator&)::{lambda(float, float)#1}>, unsigned int, float, 4, 4> >",
           "sum"},
          {"void @reduce_kernel<512, 1, @ReduceOp<float, @MeanOps<float, float, float, float>, unsigned int> "
           ">",
           "mean"},
          {"void @reduce_kernel<512, 1, @ReduceOp<float, @ArgMaxOps<float>, unsigned int, long, 4, 4> >",
           "argmax"},
          {"void @_scatter_gather_elementwise_kernel<128, 8, @_cuda_scatter_gather_internal_kernel<false, "
           "@OpaqueType<8>, long>::operator()<@TensorAssign>",
           "gather"},
          {"void @_scatter_gather_elementwise_kernel<128, 4, @_cuda_scatter_gather_internal_kernel<true, "
           "@OpaqueType<2> >::operator()<@TensorAssign>",
           "scatter"},
          {"void @vectorized_gather_kernel<16, long>(char*, char*, long*, int, long, long, long, long, bool)",
           "gather"},
          {"void ~indexSelectLargeIndex<c10::BFloat16, long, unsigned int, 2, 2, -2, true>(at::cuda::detail::"
           "TensorInfo<c10::BFloat16, unsigned int>, int)",
           "index_select"},
          {"void @indexFuncSmallIndex<float, long, unsigned int, 1, 1, -2, ~ReduceAdd>(int)", "index_add"},
          {"void @indexFuncSmallIndex<float, long, unsigned int, 1, 1, -2, ~ReduceMaximum>(int)",
           "index_reduce"},
          {"void @index_elementwise_kernel<128, 4, @gpu_index_kernel<@index_kernel_impl<@OpaqueType<4> >(at::"
           "TensorIteratorBase&, c10::ArrayRef<long>)::{lambda(char*, char const*, long)#1}>",
           "index"},
          {"void @index_elementwise_kernel<128, 4, @gpu_index_kernel<@index_put_kernel_impl<@OpaqueType<2> >",
           "index_put"},
          {"void ~CatArrayBatchedCopy<~OpaqueType<4u>, unsigned int, 3, 64, 64>", "cat"},
          {"void ~vectorized_layer_norm_kernel<float, float, false>(int, float, float const*)", "layer_norm"},
          {"void ~nll_loss_forward_reduce_cuda_kernel_2d<float, float, long>(float*, float*)", "nll_loss"},
          {"void @sbtopk::gatherTopK<float, unsigned int, 2, false>", "topk"},
          {"void (anonymous namespace)::softmax_warp_forward<float, float, float, 3, false, false>(float*)",
           "softmax"},
          {"void (anonymous namespace)::elementwise_kernel_with_index<int, @arange_cuda_out(c10::Scalar "
           "const&)::"
           "{lambda(long)#1}>(int)",
           "arange"}})
    EXPECT_EQ(operation_named(name), operation) << name;
}

TEST(KernelNames, NoneForAKernelThatTellsNoOperation) {
  for (const char* name :
       {"", "at::native::", "triton_poi_fused_add_0", "void @vectorized_elementwise_kernel<4, ",
        "void vllm::rms_norm_kernel<c10::BFloat16, 8>(c10::BFloat16*)",
        "void mine::scale_kernel<@FillFunctor<float> >(float*)", "add_kernel(float*, @Options)"})
    EXPECT_EQ(operation_named(name), "") << name;
}

}  // namespace
}  // namespace memguard::test
