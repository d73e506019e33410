// Kernels that load and behave alike on a GPU and on the simulator.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace memguard::test {

struct View {  // 24 bytes
  CUdeviceptr data;
  std::uint64_t rows, columns;
};

struct Operands {  // 64 bytes
  CUdeviceptr words[8];
};

// These have empty bodies. Their names are those that nvcc gives to:
constexpr const char* kTwoPointers = "_Z12two_pointersPfPKf";      // two_pointers(float*, float const*)
constexpr const char* kSmallStruct = "_Z12small_structi4View";     // small_struct(int, View)
constexpr const char* kLargeStruct = "_Z12large_struct8Operands";  // large_struct(Operands)
// These read or write 4 bytes. A bad address gives error 700, and a misaligned one 716.
constexpr const char* kLoad = "_Z9load_wordPKj";     // load_word(unsigned int const*)
constexpr const char* kStore = "_Z10store_wordPjj";  // store_word(unsigned int*, unsigned int)
// This has no parameters, and gives error 719.
constexpr const char* kTrap = "trap_at_once";

constexpr const char* kKernelsPtx = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry _Z12two_pointersPfPKf(.param .u64 to, .param .u64 from) { ret; }
.visible .entry _Z12small_structi4View(.param .u32 count, .param .align 8 .b8 view[24]) { ret; }
.visible .entry _Z12large_struct8Operands(.param .align 8 .b8 operands[64]) { ret; }
.visible .entry _Z9load_wordPKj(.param .u64 from)
{
  .reg .b64 %generic, %address;
  .reg .b32 %word;
  ld.param.u64 %generic, [from];
  cvta.to.global.u64 %address, %generic;
  ld.volatile.global.u32 %word, [%address];
  ret;
}
.visible .entry _Z10store_wordPjj(.param .u64 to, .param .u32 value)
{
  .reg .b64 %generic, %address;
  .reg .b32 %word;
  ld.param.u64 %generic, [to];
  ld.param.u32 %word, [value];
  cvta.to.global.u64 %address, %generic;
  st.global.u32 [%address], %word;
  ret;
}
.visible .entry trap_at_once() { trap; }
)";

// Each loads the PTX anew, and gives null on failure. A GPU may wait for all its work when it loads code, so
// load before a stream is held up. A CUkernel is loaded at its first launch.
inline CUfunction load_function(const char* name) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  if (cuModuleLoadData(&module, kKernelsPtx) == CUDA_SUCCESS) cuModuleGetFunction(&function, module, name);
  return function;
}

inline CUkernel load_library_kernel(const char* name) {
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  if (cuLibraryLoadData(&library, kKernelsPtx, nullptr, nullptr, 0, nullptr, nullptr, 0) == CUDA_SUCCESS)
    cuLibraryGetKernel(&kernel, library, name);
  return kernel;
}

// Launches one thread of a CUfunction or a CUkernel. Each argument must have its parameter's size.
template <typename Handle, typename... Arguments>
CUresult launch_with(Handle kernel, CUstream stream, Arguments... arguments) {
  void* list[] = {&arguments..., nullptr};
  return cuLaunchKernel(reinterpret_cast<CUfunction>(kernel), 1, 1, 1, 1, 1, 1, 0, stream, list, nullptr);
}

}  // namespace memguard::test
