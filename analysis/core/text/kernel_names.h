// What a kernel is called in its user's terms.
#pragma once

#include <string>
#include <string_view>

namespace memguard {

// The PyTorch operation that a kernel's name tells of, such as "add", "index_select" or "foreach add". Empty
// for other kernels. Operations that share a kernel get one name: a subtraction is an "add".
std::string operation_of(std::string_view demangled_kernel_name);

}  // namespace memguard
