// What kernels are given, and the faults that they cause.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "tests/support/cuda_scene.h"
#include "tests/support/kernels.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = 1000;

// The output, and an input that is freed if the case is faulty. Its pages stay mapped.
struct Buffers {
  explicit Buffers(bool faulty) {
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    if (faulty) free_device(in);
    note_unsigned("at_fault", given);
  }
  // Whatever became of the launch, the context must live.
  static void conclude(CUresult result) {
    note("result", result);
    OK(cuCtxSynchronize());
  }

  CUfunction kernel = load_function(kTwoPointers);
  CUstream stream = nullptr;
  CUdeviceptr out = allocate_device(kSize);
  CUdeviceptr in = allocate_device(kSize);
  CUdeviceptr given = in + 24;
  std::array<void*, 2> list = {&out, &given};
};

CUDA_KERNEL_NODE_PARAMS node_of(Buffers& buffers) {
  return {buffers.kernel, 1, 1, 1, 1, 1, 1, 0, buffers.list.data()};
}

struct KernelGraph {
  explicit KernelGraph(Buffers& buffers) {
    const CUDA_KERNEL_NODE_PARAMS parameters = node_of(buffers);
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
    OK(cuGraphInstantiate(&executable, graph, 0));
  }
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  CUgraphExec executable = nullptr;
};

// Launches `guilty` between two innocent kernels.
template <class Launch>
void fault_among_others(const Launch& guilty) {
  CUfunction innocent = load_function(kTwoPointers);
  const CUdeviceptr other = allocate_device(kSize);
  OK(launch_with(innocent, nullptr, other, other));
  guilty();
  launch_with(innocent, nullptr, other, other);
  note("error", cuCtxSynchronize());
  cuCtxSynchronize();
}

}  // namespace

CASE_AND_TWIN(function) {
  const Buffers buffers(faulty);
  Buffers::conclude(launch_with(buffers.kernel, buffers.stream, buffers.out, buffers.given));
}

CASE_AND_TWIN(library_kernel) {
  CUkernel kernel = load_library_kernel(kTwoPointers);
  const Buffers buffers(faulty);
  Buffers::conclude(launch_with(kernel, nullptr, buffers.out, buffers.given));
}

CASE_AND_TWIN(configured) {
  Buffers buffers(faulty);
  const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, buffers.stream};
  Buffers::conclude(cuLaunchKernelEx(&config, buffers.kernel, buffers.list.data(), nullptr));
}

CASE_AND_TWIN(cooperative) {
  Buffers buffers(faulty);
  Buffers::conclude(
      cuLaunchCooperativeKernel(buffers.kernel, 1, 1, 1, 1, 1, 1, 0, buffers.stream, buffers.list.data()));
}

CASE_AND_TWIN(per_thread_and_packed) {
  const Buffers buffers(faulty);
  std::array packed = {buffers.out, buffers.given};
  std::size_t size = sizeof packed;
  std::array<void*, 5> extra = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, &packed,
                                CU_LAUNCH_PARAM_END};
  void* found = nullptr;
  OK(cuGetProcAddress("cuLaunchKernel", &found, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
                      nullptr));
  const auto launch = reinterpret_cast<decltype(&cuLaunchKernel)>(found);
  Buffers::conclude(launch(buffers.kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra.data()));
}

CASE_AND_TWIN(in_a_small_struct) {
  CUfunction kernel = load_function(kSmallStruct);
  const Buffers buffers(faulty);
  note_unsigned("at_fault", buffers.in);
  Buffers::conclude(launch_with(kernel, buffers.stream, 3, View{buffers.in, 10, 10}));
}

// Triton's names, and those of `extern "C"`, have no types.
CASE_AND_TWIN(without_a_type) {
  CUfunction kernel = load_kernel("triton_poi_fused_add_0", ".param .u64 in, .param .u32 count");
  const Buffers buffers(faulty);
  Buffers::conclude(launch_with(kernel, buffers.stream, buffers.given, 3));
}

CASE_AND_TWIN(unmapped) {
  const Buffers buffers(false);
  const Address block = reserve_blocks(1);
  map_block(block);
  if (faulty) unmap_block(block);
  note_unsigned("at_fault", block + 512);
  Buffers::conclude(launch_with(buffers.kernel, buffers.stream, buffers.out, block + 512));
}

// The graph has been sound once.
CASE_AND_TWIN(captured_node) {
  const Buffers buffers(false);
  begin_capture(buffers.stream);
  OK(launch_with(buffers.kernel, buffers.stream, buffers.out, buffers.given));
  CUgraphExec graph = instantiate(end_capture(buffers.stream));
  OK(cuGraphLaunch(graph, buffers.stream));
  OK(cuCtxSynchronize());
  if (faulty) free_device(buffers.in);
  Buffers::conclude(cuGraphLaunch(graph, buffers.stream));
}

// The faulty update brings the freed pointer in, and its twin takes it out.
CASE_AND_TWIN(updated_node) {
  Buffers buffers(false);
  const CUdeviceptr stale = buffers.given;
  buffers.given = faulty ? buffers.out : stale;
  const KernelGraph graph(buffers);
  buffers.given = faulty ? stale : buffers.out;
  const CUDA_KERNEL_NODE_PARAMS parameters = node_of(buffers);
  OK(cuGraphExecKernelNodeSetParams(graph.executable, graph.node, &parameters));
  free_device(buffers.in);
  Buffers::conclude(cuGraphLaunch(graph.executable, buffers.stream));
}

CASE_AND_TWIN(updated_graph) {
  Buffers buffers(false);
  const CUdeviceptr stale = buffers.given;
  buffers.given = faulty ? buffers.out : stale;
  const KernelGraph graph(buffers);
  buffers.given = faulty ? stale : buffers.out;
  CUgraphExecUpdateResultInfo outcome{};
  OK(cuGraphExecUpdate(graph.executable, KernelGraph(buffers).graph, &outcome));
  free_device(buffers.in);
  Buffers::conclude(cuGraphLaunch(graph.executable, buffers.stream));
}

CASE(leftover_in_a_large_struct) {
  CUfunction kernel = load_function(kLargeStruct);
  const Buffers buffers(true);
  Buffers::conclude(launch_with(kernel, buffers.stream, Operands{{buffers.out, buffers.given}}));
}

// evict(unsigned long) takes a key that once was an address.
CASE(number_that_was_an_address) {
  CUfunction kernel = load_kernel("_Z5evictm", ".param .u64 key");
  const Buffers buffers(true);
  Buffers::conclude(launch_with(kernel, buffers.stream, buffers.in));
}

// A float has overwritten the low half of an old pointer, and the padding beside it has the other half.
CASE(padding_in_a_small_struct) {
  constexpr std::size_t kHalf = std::size_t{1} << 32;
  CUfunction kernel = load_function(kSmallStruct);
  const Address large = allocate_device(2 * kHalf);
  const Address high_half = (large + kHalf - 1) / kHalf * kHalf;
  free_device(large);
  for (const Address low_half : {0U, 0x3F800000U})  // 0.0 and 1.0
    OK(launch_with(kernel, nullptr, 3, View{high_half | low_half, 10, 10}));
  Buffers::conclude(CUDA_SUCCESS);
}

// The float is zero, and a mapping happens to have started just there.
CASE(padding_that_is_the_start_of_a_mapping) {
  constexpr std::size_t kHalf = std::size_t{1} << 32;
  CUfunction kernel = load_function(kSmallStruct);
  const Address start = (reserve_blocks(kHalf / kGranule) + kHalf - 1) / kHalf * kHalf;
  map_block(start);
  unmap_block(start);
  Buffers::conclude(launch_with(kernel, nullptr, 3, View{start, 10, 10}));
}

CASE(null_and_one_past_the_end) {
  const Buffers buffers(false);
  const Address base = reserve_blocks(2);
  map_block(base);
  map_block(base + kGranule);
  unmap_block(base + kGranule);
  OK(launch_with(buffers.kernel, buffers.stream, buffers.out, CUdeviceptr{0}));
  Buffers::conclude(launch_with(buffers.kernel, buffers.stream, base, base + kGranule));
}

CASE(freed_address_is_now_the_hosts) {
  constexpr std::size_t kLarge = 64 << 20;
  const Buffers buffers(false);
  const Address block = reserve_blocks(kLarge / kGranule);
  map_block(block);
  unmap_block(block);
  OK(cuMemAddressFree(block, kLarge));
  void* host = mmap(pointer(block), kGranule, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  if (host != pointer(block)) return note("skipped", "the driver keeps the addresses");
  Buffers::conclude(launch_with(buffers.kernel, buffers.stream, buffers.out, block + 64));
  munmap(host, kGranule);
}

// Another kernel gets the handle, and has a number where the first had a pointer.
CASE(module_replaced) {
  const Buffers buffers(true);
  for (const char* name : {kTwoPointers, kLargeStruct, kTwoPointers}) {
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    OK(cuModuleLoadData(&module, kKernelsPtx));
    OK(cuModuleGetFunction(&kernel, module, name));
    OK(name == kLargeStruct ? launch_with(kernel, nullptr, Operands{{buffers.given}})
                            : launch_with(kernel, nullptr, buffers.out, buffers.out));
    OK(cuCtxSynchronize());
    OK(cuModuleUnload(module));
  }
  Buffers::conclude(CUDA_SUCCESS);
}

CASE(fault_after_an_unmap) {
  CUfunction kernel = load_function(kLoad);
  const Address block = reserve_blocks(1);
  map_block(block);
  unmap_block(block);
  note_unsigned("at_fault", block + 8192);
  // The pauses put a mark on each side of it.
  fault_among_others([&] {
    usleep(2000);
    OK(launch_with(kernel, nullptr, block + 8192));
    usleep(2000);
  });
}

CASE(fault_after_a_failed_allocation) {
  CUfunction kernel = load_function(kStore);
  CUdeviceptr workspace = 0;
  cuMemAlloc(&workspace, std::size_t{1} << 42);
  fault_among_others([&] { OK(launch_with(kernel, nullptr, workspace, 7U)); });
}

CASE(fault_on_host_memory) {
  CUfunction kernel = load_function(kLoad);
  const std::vector<unsigned> host(1000);
  fault_among_others([&] { OK(launch_with(kernel, nullptr, host.data())); });
}

CASE(fault_in_a_graph) {
  CUfunction kernel = load_function(kStore);
  const Buffers buffers(false);
  begin_capture(buffers.stream);
  OK(launch_with(buffers.kernel, buffers.stream, buffers.out, buffers.given));
  OK(launch_with(kernel, buffers.stream, CUdeviceptr{0}, 7U));
  note_unsigned("at_fault", 0);
  CUgraphExec graph = instantiate(end_capture(buffers.stream));
  OK(cuGraphLaunch(graph, buffers.stream));
  note("error", cuStreamSynchronize(buffers.stream));
}

CASE(misaligned_store) {
  CUfunction kernel = load_function(kStore);
  const Address buffer = allocate_device(kSize);
  fault_among_others([&] { OK(launch_with(kernel, nullptr, buffer + 2, 7U)); });
}

// A free has come before it, and has nothing to do with it. Nor has a kernel that was seen to finish.
CASE(trap_alone) {
  CUfunction kernel = load_function(kTrap);
  const Buffers buffers(true);
  OK(launch_with(buffers.kernel, buffers.stream, buffers.out, buffers.out));
  OK(cuStreamSynchronize(buffers.stream));
  OK(launch_with(kernel, buffers.stream));
  note("error", cuStreamSynchronize(buffers.stream));
}
