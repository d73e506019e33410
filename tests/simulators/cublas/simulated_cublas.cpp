// A stand-in for libcublas over the simulated driver. The CPU plays its kernels, element by element and
// unseen by memguard. Like a kernel, it knows no bounds: it overwrites a neighbour, and what falls between
// allocations is lost. Under capture a routine adds nothing to the graph.
#include <cuda.h>

#include <algorithm>

#include "tests/frontends/cublas/api.h"
#include "tests/support/unwrapped.h"

struct cublasContext {
  const void* library;
  CUdeviceptr workspace;
  CUstream stream = nullptr;
  int alpha_on_device = 0;
};

namespace {

using memguard::test::unwrapped;

constexpr int kNotInitialized = 1, kInvalidValue = 7, kMappingError = 11, kNotSupported = 15;
constexpr char kThisLibrary = 0;
Blas legacy_handle = nullptr;

// The real library would misread another version's handle.
bool is_ours(Blas handle) { return handle != nullptr && handle->library == &kThisLibrary; }

void use_a_context() {
  CUcontext context = nullptr;
  cuInit(0);
  cuCtxGetCurrent(&context);
  if (context == nullptr && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS) cuCtxSetCurrent(context);
}

template <class T>
void move_element(T* to, const T* from) {
  static auto* const copy = unwrapped<decltype(cuMemcpy)>("cuMemcpy");
  copy(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), sizeof(T));
}

// Memory that the GPU has; anything else reads as zero and takes no writes.
bool is_reachable(const void* pointer) {
  unsigned type = 0;
  return cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                               reinterpret_cast<CUdeviceptr>(pointer)) == 0;
}

template <class T>
struct Strided {
  const T* base;
  int64_t n, increment;

  T* at(int64_t i) const { return const_cast<T*>(base) + (increment < 0 ? i - n + 1 : i) * increment; }
  T get(int64_t i) const {
    T value{};
    if (is_reachable(at(i))) move_element(&value, at(i));
    return value;
  }
  void set(int64_t i, T value) const {
    if (is_reachable(at(i))) move_element(at(i), &value);
  }
};

bool is_capturing(Blas handle) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  cuStreamIsCapturing(handle->stream, &capture);
  return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

template <class Step>
int run_kernel(Blas handle, int64_t n, Step step) {
  if (!is_ours(handle)) return kNotInitialized;
  use_a_context();
  if (is_capturing(handle)) return 0;
  cuStreamSynchronize(handle->stream);
  for (int64_t i = 0; i < n; ++i) step(i);
  return 0;
}

template <class A>
A scalar(Blas handle, const A* alpha) {
  return handle->alpha_on_device != 0 ? Strided<A>{alpha, 1, 1}.get(0) : *alpha;
}

template <class T>
int copy(Blas handle, Strided<T> x, Strided<T> y) {
  // One that is a valid plain copy is queued, as a kernel would be.
  static auto* const queue = unwrapped<decltype(cuMemcpyDtoDAsync)>("cuMemcpyDtoDAsync_v2");
  if (is_ours(handle) && handle->stream != nullptr && x.n > 0 && x.increment == 1 && y.increment == 1 &&
      !is_capturing(handle) &&
      queue(reinterpret_cast<CUdeviceptr>(y.base), reinterpret_cast<CUdeviceptr>(x.base), x.n * sizeof(T),
            handle->stream) == CUDA_SUCCESS)
    return 0;
  return run_kernel(handle, x.n, [&](int64_t i) { y.set(i, x.get(i)); });
}

template <class T>
int exchange(Blas handle, Strided<T> x, Strided<T> y) {
  return run_kernel(handle, x.n, [&](int64_t i) {
    const T kept = y.get(i);
    y.set(i, x.get(i));
    x.set(i, kept);
  });
}

template <class T>
int axpy(Blas handle, const T* alpha, Strided<T> x, Strided<T> y) {
  return run_kernel(handle, x.n, [&](int64_t i) {
    if (const T factor = scalar(handle, alpha); factor != T{}) y.set(i, factor * x.get(i) + y.get(i));
  });
}

template <class A, class T>
int scal(Blas handle, const A* alpha, Strided<T> x) {
  return run_kernel(handle, x.increment > 0 ? x.n : 0,
                    [&](int64_t i) { x.set(i, scalar(handle, alpha) * x.get(i)); });
}

// Calls `routine` with a null pointer to the element type.
template <class Routine>
int with_type(int type, Routine routine) {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define IF_TYPE(t, T, code) \
  if (type == (code)) return routine(static_cast<std::add_pointer_t<T>>(nullptr));
  // NOLINTEND(bugprone-macro-parentheses)
  BLAS_TYPES(IF_TYPE)
  return kNotSupported;
}

template <class T>
Strided<T> typed(T*, const void* base, int64_t n, int64_t increment) {
  return {static_cast<const T*>(base), n, increment};
}

// These are copies, which memguard's driver wrappers see.
int move(bool upload, int64_t rows, int64_t columns, int64_t size, const void* from, int64_t from_stride,
         void* to, int64_t to_stride, const CUstream* stream) {
  if (rows < 0 || columns < 0 || size <= 0 || from_stride <= 0 || to_stride <= 0) return kInvalidValue;
  if (rows == 0 || columns == 0) return 0;
  use_a_context();
  if (rows > from_stride || rows > to_stride) return kMappingError;  // the runtime rejects such a pitch
  CUDA_MEMCPY2D rectangle{};
  rectangle.srcMemoryType = upload ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  rectangle.dstMemoryType = upload ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  rectangle.srcDevice = reinterpret_cast<CUdeviceptr>(rectangle.srcHost = from);
  rectangle.dstDevice = reinterpret_cast<CUdeviceptr>(rectangle.dstHost = to);
  rectangle.srcPitch = from_stride * size;
  rectangle.dstPitch = to_stride * size;
  rectangle.WidthInBytes = rows * size;
  rectangle.Height = columns;
  const CUresult result =
      stream != nullptr ? cuMemcpy2DAsync(&rectangle, *stream) : cuMemcpy2DUnaligned(&rectangle);
  return result == CUDA_SUCCESS ? 0 : kMappingError;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_SCAL(w, I, name, A, T)                                   \
  int cublas##name##_v2##w(Blas h, I n, const A* alpha, T* x, I incx) { \
    return scal<A, T>(h, alpha, {x, n, incx});                          \
  }
#define DEFINE_ROUTINES(w, I, t, T)                                                          \
  int cublas##t##copy_v2##w(Blas h, I n, const T* x, I incx, T* y, I incy) {                 \
    return copy<T>(h, {x, n, incx}, {y, n, incy});                                           \
  }                                                                                          \
  int cublas##t##swap_v2##w(Blas h, I n, T* x, I incx, T* y, I incy) {                       \
    return exchange<T>(h, {x, n, incx}, {y, n, incy});                                       \
  }                                                                                          \
  int cublas##t##axpy_v2##w(Blas h, I n, const T* alpha, const T* x, I incx, T* y, I incy) { \
    return axpy<T>(h, alpha, {x, n, incx}, {y, n, incy});                                    \
  }                                                                                          \
  DEFINE_SCAL(w, I, t##scal, T, T)
#define DEFINE_TYPE(t, T, code) BLAS_WIDTHS(DEFINE_ROUTINES, t, T)
#define DEFINE_EX(w, I, unused)                                                                           \
  int cublasCopyEx##w(Blas h, I n, const void* x, int type, I incx, void* y, int, I incy) {               \
    return with_type(type, [&](auto* t) { return copy(h, typed(t, x, n, incx), typed(t, y, n, incy)); }); \
  }                                                                                                       \
  int cublasSwapEx##w(Blas h, I n, void* x, int type, I incx, void* y, int, I incy) {                     \
    return with_type(type,                                                                                \
                     [&](auto* t) { return exchange(h, typed(t, x, n, incx), typed(t, y, n, incy)); });   \
  }                                                                                                       \
  int cublasAxpyEx##w(Blas h, I n, const void* alpha, int, const void* x, int type, I incx, void* y, int, \
                      I incy, int) {                                                                      \
    return with_type(type, [&](auto* t) {                                                                 \
      return axpy(h, typed(t, alpha, 1, 1).base, typed(t, x, n, incx), typed(t, y, n, incy));             \
    });                                                                                                   \
  }                                                                                                       \
  int cublasScalEx##w(Blas h, I n, const void* alpha, int, void* x, int type, I incx, int) {              \
    return with_type(type,                                                                                \
                     [&](auto* t) { return scal(h, typed(t, alpha, 1, 1).base, typed(t, x, n, incx)); }); \
  }
#define DEFINE_MOVES(w, I, way, upload)                                                                   \
  int cublas##way##Vector##w(I n, I size, const void* x, I incx, void* y, I incy) {                       \
    return move(upload, 1, n, size, x, incx, y, incy, nullptr);                                           \
  }                                                                                                       \
  int cublas##way##VectorAsync##w(I n, I size, const void* x, I incx, void* y, I incy, CUstream stream) { \
    return move(upload, 1, n, size, x, incx, y, incy, &stream);                                           \
  }                                                                                                       \
  int cublas##way##Matrix##w(I rows, I columns, I size, const void* a, I lda, void* b, I ldb) {           \
    return move(upload, rows, columns, size, a, lda, b, ldb, nullptr);                                    \
  }                                                                                                       \
  int cublas##way##MatrixAsync##w(I rows, I columns, I size, const void* a, I lda, void* b, I ldb,        \
                                  CUstream stream) {                                                      \
    return move(upload, rows, columns, size, a, lda, b, ldb, &stream);                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

BLAS_TYPES(DEFINE_TYPE)
BLAS_WIDTHS(DEFINE_SCAL, Csscal, float, std::complex<float>)
BLAS_WIDTHS(DEFINE_SCAL, Zdscal, double, std::complex<double>)
BLAS_WIDTHS(DEFINE_EX, )
BLAS_WIDTHS(DEFINE_MOVES, Set, true)
BLAS_WIDTHS(DEFINE_MOVES, Get, false)

int cublasSgemmStridedBatched(Blas h, int transa, int transb, int m, int n, int k, const float* alpha,
                              const float* a, int lda, long long stride_a, const float* b, int ldb,
                              long long stride_b, const float* beta, float* c, int ldc, long long stride_c,
                              int batch) {
  if (std::min({m, n, k, batch}) < 0 || lda < std::max(transa != 0 ? k : m, 1) ||
      ldb < std::max(transb != 0 ? n : k, 1) || ldc < std::max(m, 1))
    return kInvalidValue;
  return run_kernel(h, int64_t{batch} * n, [&](int64_t step) {
    const int64_t matrix = step / n;
    const int64_t j = step % n;
    const Strided<float> column{b + matrix * stride_b + (transb != 0 ? j : j * ldb), k,
                                transb != 0 ? ldb : 1};
    const Strided<float> out{c + matrix * stride_c + j * ldc, m, 1};
    const float factor = scalar(h, alpha);
    const float kept = scalar(h, beta);
    for (int64_t i = 0; i < m && !((factor == 0 || k == 0) && kept == 1); ++i) {
      const Strided<float> row{a + matrix * stride_a + (transa != 0 ? i * lda : i), k, transa != 0 ? 1 : lda};
      float sum = 0;
      for (int64_t l = 0; l < k && factor != 0; ++l) sum += row.get(l) * column.get(l);
      out.set(i, factor * sum + (kept != 0 ? kept * out.get(i) : 0));
    }
  });
}

int cublasSgemm_v2(Blas h, int transa, int transb, int m, int n, int k, const float* alpha, const float* a,
                   int lda, const float* b, int ldb, const float* beta, float* c, int ldc) {
  return cublasSgemmStridedBatched(h, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0,
                                   1);
}

int cublasCreate_v2(Blas* handle) {
  use_a_context();
  CUdeviceptr workspace = 0;
  if (cuMemAlloc(&workspace, 4 << 20) != CUDA_SUCCESS) return kNotInitialized;
  *handle = new cublasContext{&kThisLibrary, workspace};
  return 0;
}

int cublasDestroy_v2(Blas handle) {
  if (!is_ours(handle)) return kNotInitialized;
  cuMemFree(handle->workspace);
  delete handle;
  return 0;
}

int cublasSetStream_v2(Blas h, CUstream stream) {
  if (!is_ours(h)) return kNotInitialized;
  h->stream = stream;
  return 0;
}
int cublasGetStream_v2(Blas h, CUstream* stream) {
  if (!is_ours(h)) return kNotInitialized;
  *stream = h->stream;
  return 0;
}
int cublasSetPointerMode_v2(Blas h, int mode) {
  if (!is_ours(h)) return kNotInitialized;
  h->alpha_on_device = mode;
  return 0;
}
int cublasGetPointerMode_v2(Blas h, int* mode) {
  if (!is_ours(h)) return kNotInitialized;
  *mode = h->alpha_on_device;
  return 0;
}

int cublasInit() { return cublasCreate_v2(&legacy_handle); }
void cublasScopy(int n, const float* x, int incx, float* y, int incy) {
  copy<float>(legacy_handle, {x, n, incx}, {y, n, incy});
}
