// The kernels of PyTorch and CuPy whose arguments have known roles. A family is told by its names, and
// guarded by the sizes of its parameters, so that anything unfamiliar is in none.
#pragma once

#include <optional>

#include "analysis/order/kernels/kernel.h"

namespace memguard {

struct Family {
  std::vector<ArgumentSlot> slots;
  size_t parameters = 0;  // how many of the first it accounts for
  Form form;
};
// `types` is empty, or has one for each parameter.
std::optional<Family> family_of(std::string_view name, std::span<const std::string> types,
                                std::span<const Parameter> parameters);

// CuPy's array of one dimension: its data, size, length and stride.
inline constexpr size_t kCupyVector = 32;

// These read demangled names.
// The items in the brackets that end the text.
std::vector<std::string> last_bracketed(std::string_view text);
// 0 unless the type is a number.
uint8_t size_of_number(std::string_view type);

}  // namespace memguard
