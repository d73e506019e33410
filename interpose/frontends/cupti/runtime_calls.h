// Reads the parameters that CUPTI gives for a runtime call. Functions are named without _ptds or _ptsz.
#pragma once

#include <string>

#include "analysis/core/transfer.h"

namespace memguard::cupti {

inline bool is_copy_or_fill(std::string_view function) {
  return function.starts_with("cudaMemcpy") || function.starts_with("cudaMemset");
}

// Empty for a call that memguard cannot read. The side of a device variable has the variable's host symbol as
// its base, and the offset as its x.
Transfer transfer_of(std::string_view function, const void* parameters);
// The host symbol of the device variable that the call names, or 0.
Address symbol_of(std::string_view function, const void* parameters);

// "error 12 (cudaErrorInvalidPitchValue)"
std::string status_text(int status);

}  // namespace memguard::cupti
