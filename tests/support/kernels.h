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
// This runs until the 4 bytes at its argument are not zero.
constexpr const char* kAwaitFlag = "_Z10await_flagPVj";  // await_flag(unsigned int volatile*)
// Given zero, this gives error 710, and the driver prints kFailedAssert.
constexpr const char* kAssert = "_Z8in_rangej";  // in_range(unsigned int)
constexpr const char* kFailedAssert =
    "range.cu:42: void in_range(unsigned int): block: [0,0,0], thread: [0,0,0] Assertion `ok != 0` failed.\n";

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
.visible .entry _Z10await_flagPVj(.param .u64 flag)
{
  .reg .b64 %generic, %address;
  .reg .b32 %word;
  .reg .pred %unset;
  ld.param.u64 %generic, [flag];
  cvta.to.global.u64 %address, %generic;
again:
  ld.volatile.global.u32 %word, [%address];
  setp.eq.u32 %unset, %word, 0;
  @%unset bra again;
  ret;
}
.extern .func __assertfail(.param .b64 condition, .param .b64 file, .param .b32 line, .param .b64 function,
                           .param .b64 letter_size);
.global .align 1 .b8 condition_text[8] = {111,107,32,33,61,32,48,0};
.global .align 1 .b8 file_text[9] = {114,97,110,103,101,46,99,117,0};
.global .align 1 .b8 function_text[28] =
  {118,111,105,100,32,105,110,95,114,97,110,103,101,40,117,110,115,105,103,110,101,100,32,105,110,116,41,0};
.visible .entry _Z8in_rangej(.param .u32 ok)
{
  .reg .b64 %condition, %file, %function;
  .reg .b32 %word;
  .reg .pred %holds;
  ld.param.u32 %word, [ok];
  setp.ne.u32 %holds, %word, 0;
  @%holds ret;
  cvta.global.u64 %condition, condition_text;
  cvta.global.u64 %file, file_text;
  cvta.global.u64 %function, function_text;
  call __assertfail, (%condition, %file, 42, %function, 1);
  ret;
}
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
