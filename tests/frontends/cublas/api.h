// The part of cuBLAS that the tests call and the simulated library defines, so that they need none of its
// headers.
#pragma once

#include <complex>
#include <cstdint>

using Blas = struct cublasContext*;
using BlasStream = struct CUstream_st*;

// X(letter, element type, cudaDataType)
#define BLAS_TYPES(X) \
  X(S, float, 0) X(D, double, 1) X(C, std::complex<float>, 4) X(Z, std::complex<double>, 5)
// X(suffix, index type, ...)
#define BLAS_WIDTHS(X, ...) X(, int, __VA_ARGS__) X(_64, int64_t, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DECLARE_SCAL(w, I, name, A, T) int cublas##name##_v2##w(Blas, I, const A*, T*, I);
#define DECLARE_ROUTINES(w, I, t, T)                                \
  int cublas##t##copy_v2##w(Blas, I, const T*, I, T*, I);           \
  int cublas##t##swap_v2##w(Blas, I, T*, I, T*, I);                 \
  int cublas##t##axpy_v2##w(Blas, I, const T*, const T*, I, T*, I); \
  DECLARE_SCAL(w, I, t##scal, T, T)
#define DECLARE_TYPE(t, T, code) BLAS_WIDTHS(DECLARE_ROUTINES, t, T)
#define DECLARE_EX(w, I, unused)                                                           \
  int cublasCopyEx##w(Blas, I, const void*, int, I, void*, int, I);                        \
  int cublasSwapEx##w(Blas, I, void*, int, I, void*, int, I);                              \
  int cublasAxpyEx##w(Blas, I, const void*, int, const void*, int, I, void*, int, I, int); \
  int cublasScalEx##w(Blas, I, const void*, int, void*, int, I, int);
#define DECLARE_MOVES(w, I, way)                                               \
  int cublas##way##Vector##w(I, I, const void*, I, void*, I);                  \
  int cublas##way##VectorAsync##w(I, I, const void*, I, void*, I, BlasStream); \
  int cublas##way##Matrix##w(I, I, I, const void*, I, void*, I);               \
  int cublas##way##MatrixAsync##w(I, I, I, const void*, I, void*, I, BlasStream);
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {
int cublasCreate_v2(Blas* handle);
int cublasDestroy_v2(Blas handle);
int cublasSetStream_v2(Blas handle, BlasStream stream);
int cublasGetStream_v2(Blas handle, BlasStream* stream);
int cublasSetPointerMode_v2(Blas handle, int on_device);
int cublasGetPointerMode_v2(Blas handle, int* on_device);
BLAS_TYPES(DECLARE_TYPE)
BLAS_WIDTHS(DECLARE_SCAL, Csscal, float, std::complex<float>)
BLAS_WIDTHS(DECLARE_SCAL, Zdscal, double, std::complex<double>)
BLAS_WIDTHS(DECLARE_EX, )
BLAS_WIDTHS(DECLARE_MOVES, Set)
BLAS_WIDTHS(DECLARE_MOVES, Get)
int cublasSgemm_v2(Blas, int transa, int transb, int m, int n, int k, const float* alpha, const float* a,
                   int lda, const float* b, int ldb, const float* beta, float* c, int ldc);
int cublasSgemmStridedBatched(Blas, int transa, int transb, int m, int n, int k, const float* alpha,
                              const float* a, int lda, long long stride_a, const float* b, int ldb,
                              long long stride_b, const float* beta, float* c, int ldc, long long stride_c,
                              int batch);
int cublasSdot_v2(Blas, int n, const float* x, int incx, const float* y, int incy, float* result);
int cublasSsyr_v2(Blas, int upper, int n, const float* alpha, const float* x, int incx, float* a, int lda);

// The legacy interface.
int cublasInit();
void cublasScopy(int n, const float* x, int incx, float* y, int incy);
}
