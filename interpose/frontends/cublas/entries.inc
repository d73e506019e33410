// The cuBLAS entry points. The includer defines CUBLAS_ENTRY(symbol, translator).
// The legacy names without _v2, such as cublasScopy, take no handle and return nothing: they are left alone.

#define ROUTINE(name, family, ...)                                   \
  CUBLAS_ENTRY(cublas##name##_v2, Typed<int, __VA_ARGS__>::family); \
  CUBLAS_ENTRY(cublas##name##_v2_64, Typed<int64_t, __VA_ARGS__>::family)
#define FAMILY(family, ex)                             \
  ROUTINE(S##family, family, DataType::r32);           \
  ROUTINE(D##family, family, DataType::r64);           \
  ROUTINE(C##family, family, DataType::c32);           \
  ROUTINE(Z##family, family, DataType::c64);           \
  CUBLAS_ENTRY(cublas##ex, Untyped<int>::family);      \
  CUBLAS_ENTRY(cublas##ex##_64, Untyped<int64_t>::family)
#define MOVE(name, shape, upload)                                     \
  CUBLAS_ENTRY(cublas##name, Moves<int, upload>::shape);              \
  CUBLAS_ENTRY(cublas##name##_64, Moves<int64_t, upload>::shape);     \
  CUBLAS_ENTRY(cublas##name##Async, Moves<int, upload, void*>::shape); \
  CUBLAS_ENTRY(cublas##name##Async_64, Moves<int64_t, upload, void*>::shape)

FAMILY(copy, CopyEx);
FAMILY(swap, SwapEx);
FAMILY(axpy, AxpyEx);
FAMILY(scal, ScalEx);
ROUTINE(Csscal, scal, DataType::c32, DataType::r32);
ROUTINE(Zdscal, scal, DataType::c64, DataType::r64);
MOVE(SetVector, vector, true);
MOVE(GetVector, vector, false);
MOVE(SetMatrix, matrix, true);
MOVE(GetMatrix, matrix, false);

#undef MOVE
#undef FAMILY
#undef ROUTINE
