// Kernels with the names and parameters of PyTorch's, so that memguard knows their roles and extents.
// Each stores at most the first 4 bytes of its first output.
#pragma once

#include <array>
#include <cstdint>

#include "tests/support/cuda_calls.h"

namespace memguard::test {

// The first parameter of a foreach kernel with two lists.
struct TensorLists {
  CUdeviceptr addresses[2][64];
  std::int64_t elements[64];
  unsigned char block_to_tensor[320];
  int block_to_chunk[320];
  int first_tensor;
};

// Elements are 4 bytes.
class TorchKernels {
 public:
  // vectorized_elementwise_kernel<4, FillFunctor<int>, std::array<char*, 1ul>>
  CUresult fill(CUstream stream, CUdeviceptr out, int count, std::uint32_t value) const {
    return launch(fill_, 1, stream, count, value, out);
  }

  // vectorized_elementwise_kernel<4, CUDAFunctorOnSelf_add<float>, std::array<char*, 2ul>>; it stores
  // nothing.
  CUresult add(CUstream stream, CUdeviceptr out, CUdeviceptr in, int count) const {
    return launch(add_, 1, stream, count, std::array{1.0F, 1.0F}, std::array{out, in});
  }

  // The same name, as another release might have it: with a parameter of another size.
  CUresult unfamiliar_add(CUstream stream, CUdeviceptr out, CUdeviceptr in, int count) const {
    return launch(unfamiliar_add_, 1, stream, count, std::array{1.0F, 1.0F}, std::array{out, in, in});
  }

  // multi_tensor_apply_kernel for `_foreach_add_`, with one block for each of the first `tensors`.
  CUresult add_in_place(CUstream stream, TensorLists lists, unsigned tensors, std::uint32_t value) const {
    for (unsigned block = 0; block < tensors; ++block) lists.block_to_tensor[block] = block;
    return launch(add_in_place_, tensors, stream, lists, '\0', '\0', value);
  }

 private:
  static constexpr const char* kFill =
      "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIiEESt5arrayIPcLm1EEEEviT0_T1_";
  static constexpr const char* kAdd =
      "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_21CUDAFunctorOnSelf_addIfEE"
      "St5arrayIPcLm2EEEEviT0_T1_";
  static constexpr const char* kAddInPlace =
      "_ZN2at6native55_GLOBAL__N__0123abcd_22_ForeachBinaryOpList_cu_0123abcd25multi_tensor_apply_kernel"
      "INS1_18TensorListMetadataILi2EEENS1_24BinaryOpListAlphaFunctorIfLi2ELi2ELi0EEEJSt4plusIfEfEEEvT_T0_"
      "DpT1_";
  static constexpr const char* kStores =
      "{ .reg .b64 %generic, %address; .reg .b32 %word; ld.param.u64 %generic, [data];"
      " ld.param.u32 %word, [value]; cvta.to.global.u64 %address, %generic;"
      " st.global.u32 [%address], %word; ret; }";

  template <typename... Arguments>
  static CUresult launch(CUfunction kernel, unsigned blocks, CUstream stream, Arguments... arguments) {
    void* list[] = {&arguments...};
    return cuLaunchKernel(kernel, blocks, 1, 1, 1, 1, 1, 0, stream, list, nullptr);
  }

  CUfunction fill_ = load_kernel(
      kFill, ".param .u32 count, .param .align 4 .b8 value[4], .param .align 8 .b8 data[8]", kStores);
  CUfunction add_ =
      load_kernel(kAdd, ".param .u32 count, .param .align 4 .b8 functor[8], .param .align 8 .b8 data[16]");
  CUfunction unfamiliar_add_ =
      load_kernel(kAdd, ".param .u32 count, .param .align 4 .b8 functor[8], .param .align 8 .b8 data[24]");
  CUfunction add_in_place_ = load_kernel(kAddInPlace,
                                         ".param .align 8 .b8 data[3144], .param .align 1 .b8 functor[1],"
                                         " .param .align 1 .b8 operation[1], .param .u32 value",
                                         kStores);
  static_assert(sizeof(TensorLists) == 3144);
};

}  // namespace memguard::test
