// Stands in for the entry of PyTorch's autograd engine.
#pragma once

#include <vector>

namespace at {
struct Tensor {
  int value;
};
}  // namespace at

namespace torch::autograd {

// A step of the pass. Without one, the engine throws.
struct Edge {
  void (*function)(void*);
  void* argument;
};

struct Engine {
  std::vector<at::Tensor> execute(const std::vector<Edge>& roots, const std::vector<at::Tensor>& inputs,
                                  bool keeps_graph, bool creates_graph, bool accumulates,
                                  const std::vector<Edge>& outputs);

  int number;
};

}  // namespace torch::autograd
