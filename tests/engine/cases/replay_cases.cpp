// What a graph remembers of its blocks, and work that misses its capture.
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "tests/support/kernels.h"
#include "tests/support/stream_scene.h"
#include "tests/support/torch_kernels.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kBlock = 1024;
constexpr std::uint32_t kNines = 0x09090909;

// The buffer is a pool with two blocks side by side.
struct Pool : Pair {
  using Pair::Pair;

  template <class Work>
  CUgraphExec capture(const Work& work) const {
    begin_capture(first);
    OK(work());
    CUgraphExec graph = instantiate(end_capture(first));
    OK(cuGraphLaunch(graph, first));
    finish();
    return graph;
  }
  // The usual graph: a store into the upper block.
  CUgraphExec capture_store() const {
    note_unsigned("at_fault", upper);
    return capture([&] { return launch_with(store, first, upper, kNines); });
  }
  void replay(CUgraphExec graph) const {
    note("result", cuGraphLaunch(graph, first));
    finish();
  }

  TorchKernels torch;
  Address lower = make_block(buffer, kBlock, first);
  Address upper = make_block(buffer + kBlock, kBlock, first);
};

// During a capture whose first node writes the buffer, `work` runs. Then the graph is replayed.
template <class Work>
void while_capturing(const Pool& pool, const Work& work) {
  begin_capture(pool.first);
  OK(pool.torch.fill(pool.first, pool.lower, 1, kNines));
  note("result", work());
  CUgraphExec graph = instantiate(end_capture(pool.first));
  finish();
  OK(cuGraphLaunch(graph, pool.first));
}

std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

}  // namespace

// Its address is also one past the end of a live block.
CASE_AND_TWIN(block_has_ended) {
  const Pool pool;
  CUgraphExec graph = pool.capture_store();
  end_block(faulty ? pool.upper : pool.lower);
  pool.replay(graph);
}

// The twin's new block lies elsewhere.
CASE_AND_TWIN(another_block_has_the_bytes) {
  const Pool pool;
  CUgraphExec graph = pool.capture_store();
  if (faulty) end_block(pool.upper);
  const Address other = make_block(faulty ? pool.upper : pool.upper + kBlock, kBlock, pool.first);
  OK(cuMemsetD8Async(other, 5, kBlock, pool.first));
  pool.replay(graph);
  note("other", contents(other, kBlock) == Bytes(kBlock, 5) ? "intact" : "overwritten");
}

CASE_AND_TWIN(input_of_a_dense_kernel_has_ended) {
  const Pool pool;
  CUgraphExec graph = pool.capture([&] { return pool.torch.add(pool.first, pool.upper, pool.lower, 256); });
  if (faulty) end_block(pool.lower);
  pool.replay(graph);
}

// After an update, the node has the lower block and has forgotten the upper one.
CASE_AND_TWIN(update_to_a_block_that_ends) {
  const Pool pool;
  CUgraphExec graph = pool.capture_store();
  begin_capture(pool.first);
  OK(launch_with(pool.store, pool.first, pool.lower, kNines));
  CUgraphExecUpdateResultInfo outcome{};
  OK(cuGraphExecUpdate(graph, end_capture(pool.first), &outcome));
  note_unsigned("at_fault", pool.lower);
  end_block(faulty ? pool.lower : pool.upper);
  pool.replay(graph);
}

// A temporary is made and ended during the capture, and its bytes stay the graph's.
CASE(block_of_the_graphs_own_pool) {
  const Pool pool;
  const Address own_pool = filled(0);
  const auto with_a_temporary = [&] {
    const CUresult result =
        launch_with(pool.store, pool.first, make_block(own_pool, kBlock, pool.first), kNines);
    end_block(own_pool);
    return result;
  };
  CUgraphExec first = pool.capture(with_a_temporary);
  OK(cuGraphLaunch(pool.capture(with_a_temporary), pool.first));
  pool.replay(first);
}

// The node has the start and the end of the lower block, and the upper one is nothing to it.
CASE(end_pointer) {
  const Pool pool;
  CUfunction kernel = load_function(kTwoPointers);
  CUgraphExec graph =
      pool.capture([&] { return launch_with(kernel, pool.first, pool.lower, pool.lower + kBlock); });
  end_block(pool.upper);
  pool.replay(graph);
}

// A server that sleeps gives its memory back, and later maps new memory at the same addresses.
CASE_AND_TWIN(replay_after_a_sleep) {
  const Pool pool;
  CUfunction kernel = load_function(kTwoPointers);
  const Address weights = reserve_blocks(1);
  map_block(weights);
  CUgraphExec graph = pool.capture([&] { return launch_with(kernel, pool.first, pool.out, weights); });
  unmap_block(weights);
  if (!faulty) map_block(weights);
  pool.replay(graph);
}

CASE_AND_TWIN(launch_misses_the_capture) {
  const Pool pool;
  while_capturing(
      pool, [&] { return launch_with(pool.store, faulty ? nullptr : pool.first, pool.lower, 0x07070707U); });
  note("bytes", contents(pool.buffer) == pattern(1, 0, 4, 7) ? "right" : "wrong");
}

CASE_AND_TWIN(copy_misses_the_capture) {
  const Pool pool;
  while_capturing(pool,
                  [&] { return cuMemcpyDtoDAsync(pool.out, pool.lower, 4, faulty ? nullptr : pool.first); });
  note("bytes", contents(pool.out) == pattern(0, 0, 4, 9) ? "right" : "wrong");
}

// A table is set up on first use, and that happens to be during a capture.
CASE(legacy_work_on_other_memory) {
  const Pool pool;
  while_capturing(pool, [&] { return launch_with(pool.store, nullptr, pool.upper, kNines); });
  Bytes expected = pattern(1, 0, 4, 9);
  std::fill_n(&expected[kBlock], 4, 9);
  note("bytes", contents(pool.buffer) == expected ? "right" : "wrong");
}

CASE(legacy_work_of_another_thread) {
  const Pool pool;
  while_capturing(pool, [&] {
    CUresult result = CUDA_SUCCESS;
    std::jthread([&] {
      use_device(0);
      result = cuMemcpyDtoDAsync(pool.out, pool.lower, kBlock, nullptr);
    }).join();
    return result;
  });
  note("bytes", contents(pool.out) == pattern(0, 0, kBlock, 1) ? "right" : "wrong");
}

// A decoder changes one node before each launch.
CASE(updates_take_no_memory) {
  const Pair pair;
  Operands operands{{pair.out}};
  void* arguments[] = {&operands};
  const CUDA_KERNEL_NODE_PARAMS parameters{load_function(kLargeStruct), 1, 1, 1, 1, 1, 1, 0, arguments};
  CUgraph graph = nullptr;
  CUgraphNode last = nullptr;
  CUgraphExec executable = nullptr;
  OK(cuGraphCreate(&graph, 0));
  for (int i = 0; i < 500; ++i) {
    CUgraphNode before = last;
    OK(cuGraphAddKernelNode(&last, graph, i != 0 ? &before : nullptr, i != 0, &parameters));
  }
  OK(cuGraphInstantiate(&executable, graph, 0));
  std::size_t settled = 0;
  for (int token = 0; token < 300; ++token) {
    if (token == 10) settled = resident_bytes();
    operands.words[1] = token;
    OK(cuGraphExecKernelNodeSetParams(executable, last, &parameters));
    OK(cuGraphLaunch(executable, pair.first));
    finish(pair.first);
  }
  note("memory", resident_bytes() < settled + 8 * kMiB ? "flat" : "growing");
}
