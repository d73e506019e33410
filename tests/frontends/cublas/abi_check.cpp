// Compiles only if memguard's own declarations of cuBLAS, and its table of routines, agree with the
// toolkit's.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <type_traits>

#include "interpose/frontends/cublas/shapes.h"

namespace memguard::cublas {

template <class Ours>
constexpr bool same(Ours ours, int theirs) {
  return static_cast<int>(ours) == theirs;
}

static_assert(kNotInitialized == CUBLAS_STATUS_NOT_INITIALIZED &&
              kInvalidValue == CUBLAS_STATUS_INVALID_VALUE && kMappingError == CUBLAS_STATUS_MAPPING_ERROR);
static_assert(same(PointerMode::host, CUBLAS_POINTER_MODE_HOST) &&
              same(PointerMode::device, CUBLAS_POINTER_MODE_DEVICE) &&
              same(PointerMode::vectors, CUBLASLT_POINTER_MODE_DEVICE_VECTOR) &&
              same(PointerMode::vector_and_zero, CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO) &&
              same(PointerMode::vector_and_host, CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST));
static_assert(CUBLAS_OP_N == 0 && kLastTranspose == CUBLAS_OP_C && kUpper == CUBLAS_FILL_MODE_UPPER &&
              kBothTriangles == CUBLAS_FILL_MODE_FULL && kUnitDiagonal == CUBLAS_DIAG_UNIT &&
              kRightSide == CUBLAS_SIDE_RIGHT);
static_assert(same(LayoutAttribute::type, CUBLASLT_MATRIX_LAYOUT_TYPE) &&
              same(LayoutAttribute::order, CUBLASLT_MATRIX_LAYOUT_ORDER) &&
              same(LayoutAttribute::rows, CUBLASLT_MATRIX_LAYOUT_ROWS) &&
              same(LayoutAttribute::columns, CUBLASLT_MATRIX_LAYOUT_COLS) &&
              same(LayoutAttribute::ld, CUBLASLT_MATRIX_LAYOUT_LD) &&
              same(LayoutAttribute::batch, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) &&
              same(LayoutAttribute::stride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) &&
              same(LayoutAttribute::plane_offset, CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET));
#if CUBLAS_VER_MAJOR >= 13
static_assert(same(LayoutAttribute::batch_mode, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE) &&
              same(BatchMode::pointers, CUBLASLT_BATCH_MODE_POINTER_ARRAY));
#endif
static_assert(same(MatmulAttribute::scale_type, CUBLASLT_MATMUL_DESC_SCALE_TYPE) &&
              same(MatmulAttribute::pointer_mode, CUBLASLT_MATMUL_DESC_POINTER_MODE) &&
              same(MatmulAttribute::fill_mode, CUBLASLT_MATMUL_DESC_FILL_MODE) &&
              same(MatmulAttribute::epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE) &&
              same(MatmulAttribute::bias, CUBLASLT_MATMUL_DESC_BIAS_POINTER) &&
              same(MatmulAttribute::bias_stride, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE) &&
              same(MatmulAttribute::bias_type, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE) &&
              kEpilogueAddsBias == CUBLASLT_EPILOGUE_BIAS);
static_assert(is_narrow_float(DataType{CUDA_R_8F_E4M3}) && is_narrow_float(DataType{CUDA_R_8F_E5M2}) &&
              !is_narrow_float(DataType{CUDA_C_64U}));
static_assert(same(Order::rows, CUBLASLT_ORDER_ROW) && same(Order::tiles_of_1_row, CUBLASLT_ORDER_COL32) &&
              same(Order::tiles_of_8_rows, CUBLASLT_ORDER_COL4_4R2_8C) &&
              same(Order::tiles_of_32_rows, CUBLASLT_ORDER_COL32_2R_4R4));
static_assert(scalar_type_of(CUBLAS_COMPUTE_16F_PEDANTIC) == DataType::r16 &&
              scalar_type_of(CUBLAS_COMPUTE_32F) == DataType::r32 &&
              scalar_type_of(CUBLAS_COMPUTE_32F_FAST_TF32) == DataType::r32 &&
              scalar_type_of(CUBLAS_COMPUTE_64F) == DataType::r64 &&
              scalar_type_of(CUBLAS_COMPUTE_32I) == DataType::r32i);

constexpr bool is_number(int type, Size part, Size parts) {
  return number_of(DataType{type}).part == part && number_of(DataType{type}).parts == parts;
}
static_assert(is_number(CUDA_R_16F, 2, 1) && is_number(CUDA_R_16BF, 2, 1) && is_number(CUDA_C_16F, 2, 2) &&
              is_number(CUDA_C_16BF, 2, 2) && is_number(CUDA_R_32F, 4, 1) && is_number(CUDA_C_32F, 4, 2) &&
              is_number(CUDA_R_64F, 8, 1) && is_number(CUDA_C_64F, 8, 2) && is_number(CUDA_R_8I, 1, 1) &&
              is_number(CUDA_C_8I, 1, 2) && is_number(CUDA_R_8U, 1, 1) && is_number(CUDA_C_8U, 1, 2) &&
              is_number(CUDA_R_32I, 4, 1) && is_number(CUDA_C_32I, 4, 2) && is_number(CUDA_R_64I, 8, 1) &&
              is_number(CUDA_R_8F_E4M3, 1, 1) && is_number(CUDA_R_8F_E5M2, 1, 1));

template <class T>
constexpr bool is_field(Field field, bool wide) {
  if (field == Field::transa || field == Field::transb) return std::is_same_v<T, cublasOperation_t>;
  if (field == Field::side) return std::is_same_v<T, cublasSideMode_t>;
  if (field == Field::uplo) return std::is_same_v<T, cublasFillMode_t>;
  if (field == Field::diag) return std::is_same_v<T, cublasDiagType_t>;
  if (field == Field::compute) return std::is_same_v<T, cublasComputeType_t>;
  return wide ? std::is_same_v<T, int64_t> : std::is_same_v<T, int>;
}

// What it points to has the operand's size, and is const unless it is written.
template <class T>
constexpr bool is_operand(const Routine& routine, size_t i, DataType type, bool wide) {
  using Pointee = std::remove_pointer_t<T>;
  const bool pointers = routine.elements[i] == Element::pointer;
  const bool written =
      !pointers && (routine.shapes[i].role == Role::output || routine.shapes[i].role == Role::sum);
  if (!std::is_pointer_v<T> || std::is_pointer_v<Pointee> != pointers || std::is_const_v<Pointee> == written)
    return false;
  if constexpr (std::is_void_v<Pointee> || std::is_same_v<T, cublasHandle_t>) {
    return std::is_void_v<Pointee>;
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    return sizeof(Pointee) == element_of(routine.elements[i], type, wide).size();
  }
}

template <class T>
constexpr bool is_parameter(const Routine& routine, Parameter parameter, DataType type, bool wide) {
  switch (parameter.kind) {
    case Parameter::Kind::handle:
      return std::is_same_v<T, cublasHandle_t>;
    case Parameter::Kind::field:
      return is_field<T>(Field{parameter.which}, wide);
    case Parameter::Kind::pointer:
      return is_operand<T>(routine, parameter.which, type, wide);
    case Parameter::Kind::step:
      return is_field<T>(Field::n, wide);
    case Parameter::Kind::stride:
      return std::is_same_v<T, long long>;
    case Parameter::Kind::unread:
      return std::is_enum_v<T>;
    default:
      return std::is_same_v<T, cudaDataType>;
  }
}

template <class... Theirs>
constexpr bool fits(const Routine& routine, DataType type, bool wide, cublasStatus_t (*)(Theirs...)) {
  size_t i = 0;
  return routine.words == sizeof...(Theirs) &&
         (is_parameter<Theirs>(routine, routine.parameters[i++], type, wide) && ...);
}

template <class Index, class... Rest>
constexpr bool fits(const Move& move, DataType, bool wide, cublasStatus_t (*)(Index, Rest...)) {
  return move.words == 1 + sizeof...(Rest) && is_field<Index>(Field::n, wide) &&
         move.queued == (std::is_same_v<Rest, cudaStream_t> || ...);
}

// The header overloads some names in C++, for callers of cuBLAS 10. This picks the exported one.
using Handle = cublasHandle_t;
using Op = cublasOperation_t;
using Type = cudaDataType;
using In = const void*;
// clang-format off
auto declared(cublasStatus_t (*function)(Handle, Op, Op, int, int, int, In, In, Type, int, In, Type, int, In, void*, Type, int,
                                         cublasComputeType_t, cublasGemmAlgo_t), int) -> decltype(function);
auto declared(cublasStatus_t (*function)(Handle, Op, Op, int, int, int, In, const In*, Type, int, const In*, Type, int, In, void* const*,
                                         Type, int, int, cublasComputeType_t, cublasGemmAlgo_t), int) -> decltype(function);
auto declared(cublasStatus_t (*function)(Handle, Op, Op, int, int, int, In, In, Type, int, long long, In, Type, int, long long, In, void*,
                                         Type, int, long long, int, cublasComputeType_t, cublasGemmAlgo_t), int) -> decltype(function);
// clang-format on
template <class Function>
Function* declared(Function* function, long);

#define CUBLAS_ENTRY(symbol, signature, type, wide) \
  static_assert(fits(signature, type, wide, decltype(declared(&::symbol, 0)){}))
#include "interpose/frontends/cublas/entries.inc"

static_assert(!fits(routine::gemm, DataType::r64, false, cublasSgemm_v2),
              "the comparison must be able to fail");
static_assert(kMatmul.words == []<class... Theirs>(cublasStatus_t (*)(Theirs...)) {
  return sizeof...(Theirs);
}(cublasLtMatmul));
static_assert(!has_known_descriptors(CUBLAS_VERSION) ||
              (sizeof(cublasLtMatmulDescOpaque_t) == kDescriptionBytes &&
               sizeof(cublasLtMatrixLayoutOpaque_t) == kLayoutBytes));

}  // namespace memguard::cublas
