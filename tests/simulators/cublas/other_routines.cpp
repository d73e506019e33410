// The routines that the stand-in does not compute. They check their handle, and succeed.
#include "tests/frontends/cublas/api.h"

extern "C" int check_handle(Blas handle) {
  int mode = 0;
  return cublasGetPointerMode_v2(handle, &mode);
}

#define CUBLAS_ENTRY(symbol, ...) \
  asm(".weak " #symbol "\n .type " #symbol ", %function\n .set " #symbol ", check_handle")
#include "interpose/frontends/cublas/entries.inc"
