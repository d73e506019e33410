#include "tests/simulators/cuda/work.h"

#include <atomic>
#include <chrono>

#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/graph.h"
#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/module.h"
#include "tests/simulators/cuda/transfer.h"

namespace memguard::sim {
namespace {

// A host function that lasts longer holds up only its own stream, and the others overtake it.
constexpr std::chrono::milliseconds kBriefHostFunction{10};

template <class Word>
bool satisfies(Word word, Word value, unsigned flags) {
  switch (flags & 3) {
    case CU_STREAM_WAIT_VALUE_GEQ:
      return static_cast<std::make_signed_t<Word>>(word - value) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
      return word == value;
    case CU_STREAM_WAIT_VALUE_AND:
      return (word & value) != 0;
    default:
      return static_cast<Word>(~(word | value)) != 0;
  }
}

template <class Word>
Task word_task(Address address, Word value, bool writes, unsigned flags) {
  const Region* region = find_region(address);
  if (region == nullptr || address % sizeof(Word) != 0) fail(CUDA_ERROR_INVALID_VALUE);
  auto* word = reinterpret_cast<Word*>(region->bytes + (address - region->base));
  return [=, keep = region->backing] {
    const std::atomic_ref<Word> shared(*word);
    if (writes) shared = value;
    return writes || satisfies<Word>(shared, value, flags) ? Progress::kDone : Progress::kBlocked;
  };
}

Task memory_task(const CUstreamBatchMemOpParams& operation) {
  const auto& wait = operation.waitValue;
  const auto& write = operation.writeValue;
  switch (operation.operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
      return word_task(wait.address, wait.value, false, wait.flags);
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
      return word_task(wait.address, wait.value64, false, wait.flags);
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
      return word_task(write.address, write.value, true, 0);
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
      return word_task(write.address, write.value64, true, 0);
    case CU_STREAM_MEM_OP_BARRIER:
    case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
      return {};
    default:
      fail(CUDA_ERROR_INVALID_VALUE);
  }
}

void enqueue_unguarded(Stream& stream, const Work& work, const Node* node) {
  const CUgraphNodeParams& params = work.params;
  switch (params.type) {
    case CU_GRAPH_NODE_TYPE_MEMCPY:
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return enqueue(stream, Transfer(work, *stream.context, Checks::kNone).task());
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return enqueue(stream, kernel_task(work.launch, *stream.context,
                                         node != nullptr ? node->for_tool() : Tool::Node{}));
    case CU_GRAPH_NODE_TYPE_HOST:
      return enqueue(stream, host_task([host = params.host] { host.fn(host.userData); }));
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return enqueue_graph(stream, *work.child);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return enqueue_record(stream, *Events::get(params.eventRecord.event));
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return enqueue(stream, {}, {Events::get(params.eventWait.event)->point});
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return work.block->allocate();
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return work.block->free();
    default:
      for (const auto& operation : work.memory_operations) enqueue(stream, memory_task(operation));
  }
}

}  // namespace

void check_node(const Work& work, const Context& context) {
  const CUgraphNodeParams& params = work.params;
  switch (params.type) {
    case CU_GRAPH_NODE_TYPE_MEMCPY:
    case CU_GRAPH_NODE_TYPE_MEMSET:
      require(!Transfer(work, context, Checks::kNode).empty());
      return;
    case CU_GRAPH_NODE_TYPE_HOST:
      return require(params.host.fn != nullptr);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      Events::get(params.eventRecord.event);
      return;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      Events::get(params.eventWait.event);
      return;
    default:
      for (const auto& operation : work.memory_operations) memory_task(operation);
  }
}

void enqueue_node(Stream& stream, const Work& work, const Node* node) {
  try {
    enqueue_unguarded(stream, work, node);
  } catch (const Failure&) {
    // Something that the node names is gone, which only the GPU finds out.
    enqueue(stream, []() -> Progress { fail(CUDA_ERROR_LAUNCH_FAILED); });
  }
}

void submit(Stream& stream, const Work& work) {
  const bool captured = captures(stream);
  check_node(work, *stream.context);
  if (captured) return capture_node(stream, work);
  enqueue_node(stream, work);
}

Task host_task(std::function<void()> callback) {
  return [function = std::move(callback), done = std::shared_ptr<std::atomic<bool>>(),
          started = std::chrono::steady_clock::time_point()]() mutable {
    const auto now = std::chrono::steady_clock::now();
    if (!done) {
      started = now;
      done = std::make_shared<std::atomic<bool>>(false);
      start_callback([function, done] {
        function();
        *done = true;
      });
    }
    if (*done) return Progress::kDone;
    return now - started < kBriefHostFunction ? Progress::kBusy : Progress::kBlocked;
  };
}

}  // namespace memguard::sim
