// Calls whose cost could grow with the work that is already queued.
#include <thread>

#include "tests/bench/bench.h"

namespace memguard::bench {
namespace {

constexpr size_t kCopySize = 256;

// Nothing that is queued on the streams next can start for a while. memguard is not told.
void hold_up(const std::vector<CUstream>& streams, CUevent event) {
  const auto sleep = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(25)); };
  check(ENTRY(cuLaunchHostFunc)[false](streams[0], sleep, nullptr), "cuLaunchHostFunc");
  check(ENTRY(cuEventRecord)[false](event, streams[0]), "cuEventRecord");
  const auto wait = ENTRY(cuStreamWaitEvent)[false];
  for (CUstream stream : streams) check(wait(stream, event, 0), "cuStreamWaitEvent");
}

}  // namespace

// In turn, each stream copies the next piece of its own slice of one allocation. The driver would block if a
// hardware queue, which several streams share, held many more.
void slices_in_streams() {
  constexpr size_t kMostStreams = 60;
  constexpr size_t kEach = 48;
  constexpr size_t kFewestCalls = 384;
  constexpr size_t kSlice = 2 * kFewestCalls * kCopySize;
  std::vector<CUstream> streams = {begin_thread()};
  CUdeviceptr base = 0;
  CUevent event = nullptr;
  CALL(cuMemAlloc, &base, kMostStreams * kSlice);
  CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  const auto copy = ENTRY(cuMemcpyDtoDAsync);
  for (const size_t count : {size_t{1}, size_t{16}, kMostStreams}) {
    while (streams.size() < count) streams.push_back(begin_thread());
    print("slices-" + std::to_string(count), take_turns(9, [&](bool guarded) {
            hold_up(streams, event);
            const double each = time_each(std::max(count * kEach, kFewestCalls), [&](size_t i) {
              const CUdeviceptr from = base + i % count * kSlice + i / count * kCopySize;
              check(copy[guarded](from + kSlice / 2, from, kCopySize, streams[i % count]),
                    "cuMemcpyDtoDAsync");
            });
            check(ENTRY(cuCtxSynchronize)[true](), "cuCtxSynchronize");
            return each;
          }));
  }
}

// The pieces of the two batches alternate in one allocation. Only the second batch is timed.
void batch_beside_batch() {
#if CUDA_VERSION >= 13000
  constexpr size_t kEntries = 10'000;
  constexpr size_t kHalf = 2 * kEntries * kCopySize;
  const std::array streams = {begin_thread(), begin_thread()};
  CUdeviceptr base = 0;
  CALL(cuMemAlloc, &base, 2 * kHalf);
  std::array<std::vector<CUdeviceptr>, 2> from, to;
  for (size_t i = 0; i < 2 * kEntries; ++i) {
    from[i % 2].push_back(base + i * kCopySize);
    to[i % 2].push_back(base + kHalf + i * kCopySize);
  }
  std::vector<size_t> sizes(kEntries, kCopySize);
  CUmemcpyAttributes attributes{.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  size_t first = 0;
  const auto batch = ENTRY(cuMemcpyBatchAsync);
  print("beside", take_turns(15, [&](bool guarded) {
          const auto send = [&](size_t i) {
            check(batch[guarded](to[i].data(), from[i].data(), sizes.data(), kEntries, &attributes, &first, 1,
                                 streams[i]),
                  "cuMemcpyBatchAsync");
          };
          send(1);
          const double time = time_each(1, send);
          check(ENTRY(cuCtxSynchronize)[true](), "cuCtxSynchronize");
          return time;
        }));
#endif
}

// One node of a chain gets another pointer before each launch. The wait for the graph is not timed.
void graph_updates() {
  constexpr size_t kNodes = 1000;
  CUstream stream = begin_thread();
  const std::vector<CUdeviceptr> ranges = allocate(100);
  std::array<CUdeviceptr, 2> pointers{};
  std::array<void*, 2> arguments = {&pointers[0], &pointers[1]};
  const CUDA_KERNEL_NODE_PARAMS node{idle_kernel(), 1, 1, 1, 1, 1, 1, 0, arguments.data()};
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  std::vector<CUgraphNode> nodes(kNodes);
  CALL(cuGraphCreate, &graph, 0);
  for (size_t i = 0; i < kNodes; ++i) {
    pointers = {ranges[i % ranges.size()], ranges[(i + 1) % ranges.size()]};
    CALL(cuGraphAddKernelNode, &nodes[i], graph, i != 0 ? &nodes[i - 1] : nullptr, i != 0 ? 1 : 0, &node);
  }
  CALL(cuGraphInstantiateWithFlags, &executable, graph, 0);

  const auto update = ENTRY(cuGraphExecKernelNodeSetParams);
  const auto launch = ENTRY(cuGraphLaunch);
  const auto synchronize = ENTRY(cuStreamSynchronize);
  size_t turn = 0;
  print("update", take_turns(201, [&](bool guarded) {
          pointers[0] = ranges[++turn % ranges.size()];
          const double time = time_each(1, [&](size_t) {
            check(update[guarded](executable, nodes[0], &node), "cuGraphExecKernelNodeSetParams");
            check(launch[guarded](executable, stream), "cuGraphLaunch");
          });
          check(synchronize[guarded](stream), "cuStreamSynchronize");
          return time;
        }));
}

}  // namespace memguard::bench
