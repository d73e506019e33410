#pragma once

#include <cuda.h>

#include <cstdio>
#include <cstdlib>

// For the calls that set a scene, rather than those that it is about.
inline void must(CUresult result, int line = __builtin_LINE()) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "line %d: CUDA error %d\n", line, result);
  std::exit(3);
}

inline void use_first_device() {
  CUcontext context = nullptr;
  must(cuInit(0));
  must(cuDevicePrimaryCtxRetain(&context, 0));
  must(cuCtxSetCurrent(context));
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
}
