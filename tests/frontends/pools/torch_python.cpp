// Stands in for the library that calls PyTorch's autograd engine.
#include <stdexcept>

#include "tests/frontends/pools/torch_cpu.h"

// The engine's numbers as digits: 781012. If it throws, -1.
extern "C" int backward(void (*step)(void*), void* argument) {
  try {
    int digits = 0;
    for (const at::Tensor& gradient :
         torch::autograd::Engine{7}.execute({{step, argument}}, {{8}}, true, false, true, {{}, {}}))
      digits = 10 * digits + gradient.value;
    return digits;
  } catch (const std::invalid_argument&) {
    return -1;
  }
}
