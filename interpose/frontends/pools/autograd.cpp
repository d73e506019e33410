// PyTorch's backward pass runs in threads of its own, which have no line of the user's. Its engine lies in
// another library than its caller, so a preload sees each pass begin.
#include "interpose/attach/loader.h"
#include "interpose/frontends/pools/allocator_hooks.h"

// torch::autograd::Engine::execute
#define MEMGUARD_TORCH_BACKWARD \
  "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"

namespace memguard::pools {
namespace {

[[gnu::noinline]] void note_pass(void (StackStore::*step)(StackCache&)) {
  if (!blocks_are_on()) return;
  if (const Scope scope; scope)
    shielded_lightly(scope.thread(), [&] { (scope.thread().runtime->stacks.*step)(scope.thread().stacks); });
}

}  // namespace

// The bytes of a std::vector.
struct Gradients {
  std::array<void*, 3> words;
};

extern "C" [[gnu::visibility("default")]] Gradients run_backward(
    void* engine, const void* roots, const void* inputs, bool keeps_graph, bool creates_graph,
    bool accumulates, const void* outputs) asm(MEMGUARD_TORCH_BACKWARD);

// PyTorch's exceptions pass through, so nothing here may need destroying.
Gradients run_backward(void* engine, const void* roots, const void* inputs, bool keeps_graph,
                       bool creates_graph, bool accumulates, const void* outputs) {
  static constinit NextExport<decltype(run_backward)> next(MEMGUARD_TORCH_BACKWARD);
  note_pass(&StackStore::begin_backward);
  const Gradients gradients =
      next.anywhere()(engine, roots, inputs, keeps_graph, creates_graph, accumulates, outputs);
  note_pass(&StackStore::end_backward);
  return gradients;
}

}  // namespace memguard::pools
