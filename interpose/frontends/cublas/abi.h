// What memguard needs of cuBLAS's headers, the same from cuBLAS 11 to 13.
// tests/frontends/cublas/abi_check.cpp holds it against the real ones.
#pragma once

#include <cstdint>
#include <string_view>

#include "analysis/core/address.h"

namespace memguard::cublas {

inline constexpr int kNotInitialized = 1;
inline constexpr int kInvalidValue = 7;
inline constexpr int kMappingError = 11;  // cuBLAS's answer when one of its copies fails

constexpr std::string_view status_name(int status) {
  switch (status) {
    case kNotInitialized:
      return "CUBLAS_STATUS_NOT_INITIALIZED";
    case kInvalidValue:
      return "CUBLAS_STATUS_INVALID_VALUE";
    case kMappingError:
      return "CUBLAS_STATUS_MAPPING_ERROR";
    default:
      return "unknown";
  }
}

// The last three are cuBLASLt's, in which alpha is a vector on the device.
enum class PointerMode : int { host, device, vectors, vector_and_zero, vector_and_host };
inline constexpr int kLastTranspose = 2;  // 0 is none
inline constexpr int kUpper = 1;          // the other triangle is 0
inline constexpr int kBothTriangles = 2;
inline constexpr int kUnitDiagonal = 1;
inline constexpr int kRightSide = 1;

// cudaDataType.
// clang-format off
enum class DataType : int {
  r32 = 0, r64 = 1, r16 = 2, r8i = 3, c32 = 4, c64 = 5, c16 = 6, c8i = 7, r8u = 8, c8u = 9, r32i = 10, c32i = 11,
  r16b = 14, c16b = 15, r64i = 24, r8e4 = 28, r8e5 = 29, unknown = -1
};
// clang-format on

// A number as `parts` values, such as 2 of 8 B for a double complex.
struct Number {
  Size part = 0;
  Size parts = 1;
  uint64_t one = 1;  // the bits of a part with that value
  constexpr Size size() const { return part * parts; }
};

// Of size 0 for any other type, whose operand is then left unjudged.
constexpr Number number_of(DataType type) {
  using enum DataType;
  const Size parts =
      type == c16 || type == c16b || type == c32 || type == c64 || type == c8i || type == c8u || type == c32i
          ? 2
          : 1;
  if (type == r16 || type == c16) return {2, parts, 0x3c00};
  if (type == r16b || type == c16b) return {2, parts, 0x3f80};
  if (type == r32 || type == c32) return {4, parts, 0x3f80'0000};
  if (type == r64 || type == c64) return {8, parts, 0x3ff0'0000'0000'0000};
  if (type == r32i || type == c32i) return {4, parts};
  if (type == r64i) return {8};
  const bool byte = type == r8i || type == c8i || type == r8u || type == c8u || type == r8e4 || type == r8e5;
  return {byte ? 1U : 0U, parts};
}

// FP8, and the narrower types that came after it.
constexpr bool is_narrow_float(DataType type) { return type >= DataType::r8e4; }

// The real type of alpha and beta for a cublasComputeType_t. cuBLAS 11 takes a cudaDataType in its place too.
constexpr DataType scalar_type_of(int compute) {
  if (compute == 64 || compute == 65) return DataType::r16;
  if (compute == 70 || compute == 71 || compute == 79) return DataType::r64;
  if (compute == 72 || compute == 73) return DataType::r32i;
  return compute >= 68 && compute <= 78 ? DataType::r32 : DataType{compute};
}

// cuBLASLt's attributes, and their values.
enum class LayoutAttribute : int { type, order, rows, columns, ld, batch, stride, plane_offset, batch_mode };
enum class MatmulAttribute : int {
  scale_type = 1,
  pointer_mode = 2,
  fill_mode = 6,
  epilogue = 7,
  bias = 8,
  bias_stride = 10,
  bias_type = 26
};
enum class Order : int { columns, rows, tiles_of_1_row, tiles_of_8_rows, tiles_of_32_rows };
enum class BatchMode : int { strided, pointers };
inline constexpr uint32_t kEpilogueAddsBias = 4;

// The sizes of cuBLASLt's descriptors, in the releases from 12.4 to 13.1.
inline constexpr Size kDescriptionBytes = 256;
inline constexpr Size kLayoutBytes = 64;
constexpr bool has_known_descriptors(size_t version) { return version >= 120400 && version < 130200; }

}  // namespace memguard::cublas
