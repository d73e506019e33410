// Makes each row of entries.inc an export for every version of cuBLAS, and an answer to dlsym.
#include "interpose/frontends/cublas/shapes.h"
#include "interpose/frontends/libraries/operands.h"

namespace memguard::cublas {
namespace {

constinit libraries::Family g_cublas{
    {"libcublas", kNotInitialized, libraries::cuda_backend, libraries::wrap_lookup},
    {"libcublas.so.11", "libcublas.so.12", "libcublas.so.13"},
    {"cublasGetPointerMode_v2", "cublasGetStream_v2"}};
constinit libraries::Family g_lt{
    {"libcublasLt", kNotInitialized, libraries::cuda_backend, libraries::wrap_lookup},
    {"libcublasLt.so.11", "libcublasLt.so.12", "libcublasLt.so.13"},
    {"cublasLtMatmulDescGetAttribute", "cublasLtMatrixLayoutGetAttribute", "cublasLtGetVersion"}};

}  // namespace

#define VERSIONED(family, file, symbol, signature, variant)  \
  MEMGUARD_GATE(family, family, symbol, signature, variant); \
  MEMGUARD_GATE_VERSION(symbol, 1, file ".so.11");           \
  MEMGUARD_GATE_VERSION(symbol, 2, file ".so.12");           \
  MEMGUARD_GATE_VERSION(symbol, 3, file ".so.13")
#define CUBLAS_ENTRY(symbol, signature, type, wide) \
  VERSIONED(g_cublas, "libcublas", symbol, signature, variant_of(type, wide))

#include "interpose/frontends/cublas/entries.inc"
VERSIONED(g_lt, "libcublasLt", cublasLtMatmul, kMatmul, 0);

}  // namespace memguard::cublas
