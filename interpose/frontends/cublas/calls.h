// The arguments of cuBLAS calls as plain values, and a function for each signature that makes them.
#pragma once

#include "analysis/transfer.h"
#include "interpose/frontends/cublas/abi.h"

namespace memguard::cublas {

struct Vector {
  const void* base = nullptr;
  int64_t increment = 0;
  Size element = 0;
};

// A level-1 routine, which runs as a kernel.
struct Routine {
  enum class Kind : uint8_t { copy, swap, axpy, scal };
  Kind kind;
  void* handle;
  int64_t n;
  Vector x;
  Vector y;  // not in scal
  const void* alpha = nullptr;
  Number alpha_type;
};

// A Set or Get call, which runs as a copy. A vector is a matrix with one row.
struct Move {
  bool upload;
  bool vector;
  int64_t rows;
  int64_t columns;
  int64_t element;
  const void* from;
  int64_t from_stride;
  const void* to;
  int64_t to_stride;
  Stream stream;
};

inline Stream stream_of() { return {}; }
inline Stream stream_of(void* stream) { return {address_of(stream), false}; }

// `Index` is int, or int64_t in the _64 forms.
template <class Index, DataType kType, DataType kAlphaType = kType>
struct Typed {
  static constexpr Size kSize = size_of(kType);

  static Routine copy(void* handle, Index n, const void* x, Index incx, void* y, Index incy) {
    return {Routine::Kind::copy, handle, n, {x, incx, kSize}, {y, incy, kSize}};
  }
  static Routine swap(void* handle, Index n, void* x, Index incx, void* y, Index incy) {
    return {Routine::Kind::swap, handle, n, {x, incx, kSize}, {y, incy, kSize}};
  }
  static Routine axpy(void* handle, Index n, const void* alpha, const void* x, Index incx, void* y,
                      Index incy) {
    return {Routine::Kind::axpy, handle, n, {x, incx, kSize}, {y, incy, kSize}, alpha, number_of(kAlphaType)};
  }
  static Routine scal(void* handle, Index n, const void* alpha, void* x, Index incx) {
    return {Routine::Kind::scal, handle, n, {x, incx, kSize}, {}, alpha, number_of(kAlphaType)};
  }
};

// The Ex routines, which take their types as arguments.
template <class Index>
struct Untyped {
  static Routine copy(void* handle, Index n, const void* x, DataType x_type, Index incx, void* y,
                      DataType y_type, Index incy) {
    return {Routine::Kind::copy, handle, n, {x, incx, size_of(x_type)}, {y, incy, size_of(y_type)}};
  }
  static Routine swap(void* handle, Index n, void* x, DataType x_type, Index incx, void* y, DataType y_type,
                      Index incy) {
    return {Routine::Kind::swap, handle, n, {x, incx, size_of(x_type)}, {y, incy, size_of(y_type)}};
  }
  static Routine axpy(void* handle, Index n, const void* alpha, DataType alpha_type, const void* x,
                      DataType x_type, Index incx, void* y, DataType y_type, Index incy, DataType) {
    return {Routine::Kind::axpy,  handle, n, {x, incx, size_of(x_type)}, {y, incy, size_of(y_type)}, alpha,
            number_of(alpha_type)};
  }
  static Routine scal(void* handle, Index n, const void* alpha, DataType alpha_type, void* x, DataType x_type,
                      Index incx, DataType) {
    return {Routine::Kind::scal, handle, n, {x, incx, size_of(x_type)}, {}, alpha, number_of(alpha_type)};
  }
};

// The Async forms end with a stream.
template <class Index, bool kUpload, class... Last>
struct Moves {
  static Move vector(Index n, Index element, const void* x, Index incx, void* y, Index incy, Last... stream) {
    return {kUpload, true, 1, n, element, x, incx, y, incy, stream_of(stream...)};
  }
  static Move matrix(Index rows, Index columns, Index element, const void* a, Index lda, void* b, Index ldb,
                     Last... stream) {
    return {kUpload, false, rows, columns, element, a, lda, b, ldb, stream_of(stream...)};
  }
};

}  // namespace memguard::cublas
