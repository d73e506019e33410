#include "tests/frontends/pools/torch_cpu.h"

#include <pthread.h>

#include <stdexcept>
#include <thread>

// It gives back a number for each argument.
std::vector<at::Tensor> torch::autograd::Engine::execute(
    const std::vector<Edge>& roots, const std::vector<at::Tensor>& inputs, bool keeps_graph,
    bool creates_graph, bool accumulates,
    const std::vector<Edge>&
        outputs) {  // NOLINT(readability-make-member-function-const): PyTorch's signature
  if (roots[0].function == nullptr) throw std::invalid_argument("no step");
  std::thread([&] {
    pthread_setname_np(pthread_self(), "pt_autograd_0");
    roots[0].function(roots[0].argument);
  }).join();
  return {{number},        inputs[0],     {keeps_graph},
          {creates_graph}, {accumulates}, {static_cast<int>(outputs.size())}};
}
