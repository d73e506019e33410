// Compiles only if memguard's own declarations of cuBLAS agree with the toolkit's.
#include <cublas_v2.h>

#include <type_traits>

#include "interpose/frontends/cublas/calls.h"

namespace memguard::cublas {

static_assert(kNotInitialized == CUBLAS_STATUS_NOT_INITIALIZED &&
              kInvalidValue == CUBLAS_STATUS_INVALID_VALUE && kMappingError == CUBLAS_STATUS_MAPPING_ERROR);
static_assert(PointerMode{CUBLAS_POINTER_MODE_HOST} == PointerMode::host &&
              PointerMode{CUBLAS_POINTER_MODE_DEVICE} == PointerMode::device);

constexpr bool is_number(int type, Size part, Size parts) {
  return number_of(DataType{type}).part == part && number_of(DataType{type}).parts == parts;
}
static_assert(is_number(CUDA_R_16F, 2, 1) && is_number(CUDA_R_16BF, 2, 1) && is_number(CUDA_C_16F, 2, 2) &&
              is_number(CUDA_C_16BF, 2, 2) && is_number(CUDA_R_32F, 4, 1) && is_number(CUDA_C_32F, 4, 2) &&
              is_number(CUDA_R_64F, 8, 1) && is_number(CUDA_C_64F, 8, 2));

template <class Ours, class Theirs>
constexpr bool kPassedAlike = sizeof(Ours) == sizeof(Theirs) &&
                              std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>&& std::is_enum_v<Ours> ==
                                  std::is_enum_v<Theirs>&& std::is_const_v<std::remove_pointer_t<Ours>> ==
                                  std::is_const_v<std::remove_pointer_t<Theirs>>;

template <class Call, class... Ours, class... Theirs>
constexpr bool fits(Call (*)(Ours...), cublasStatus_t (*)(Theirs...)) {
  return (kPassedAlike<Ours, Theirs> && ...);
}

#define CUBLAS_ENTRY(symbol, ...) static_assert(fits(__VA_ARGS__, static_cast<decltype(&::symbol)>(nullptr)))
#include "interpose/frontends/cublas/entries.inc"

}  // namespace memguard::cublas
