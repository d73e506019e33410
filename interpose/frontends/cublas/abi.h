// What memguard needs of cuBLAS's headers, the same from cuBLAS 11 to 13.
// tests/frontends/cublas/abi_check.cpp holds it against the real ones.
#pragma once

#include <cstdint>
#include <string_view>

#include "analysis/address.h"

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

enum class PointerMode : int { host, device };

// cudaDataType: the types that the Ex routines take.
enum class DataType : int { r32 = 0, r64 = 1, r16 = 2, c32 = 4, c64 = 5, c16 = 6, r16b = 14, c16b = 15 };

// 0 for any other type, whose operand is then left unjudged.
constexpr Size size_of(DataType type) {
  switch (type) {
    case DataType::r16:
    case DataType::r16b:
      return 2;
    case DataType::r32:
    case DataType::c16:
    case DataType::c16b:
      return 4;
    case DataType::r64:
    case DataType::c32:
      return 8;
    case DataType::c64:
      return 16;
  }
  return 0;
}

// A number as `parts` floating-point values, such as 2 of 8 B for a double complex.
struct Number {
  Size part = 0;
  Size parts = 1;
  constexpr Size size() const { return part * parts; }
};

constexpr Number number_of(DataType type) {
  const bool complex =
      type == DataType::c16 || type == DataType::c16b || type == DataType::c32 || type == DataType::c64;
  return complex ? Number{size_of(type) / 2, 2} : Number{size_of(type)};
}

}  // namespace memguard::cublas
