// Accesses that only a real GPU makes: asynchronous and bulk copies, and those in rarer kinds of graph and
// launch.
#include <cuda_pipeline.h>

#include "tests/gpu/runtime_scene.h"

using namespace memguard::test;

namespace {

constexpr int kWords = 100;  // which leaves slack behind an allocation
constexpr int kBytes = kWords * sizeof(int);

int bytes_for(bool faulty) { return faulty ? kBytes + 16 : kBytes; }
void conclude(const int* memory, int value) {
  note("bytes", contents(memory, kWords) == std::vector<int>(kWords, value) ? "right" : "wrong");
}

}  // namespace

__device__ unsigned in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__global__ void fill(int* out, int value) { out[threadIdx.x] = value; }

__global__ void copy_by_threads(int* out, const int* in) {
  __shared__ int4 staged[32];
  __pipeline_memcpy_async(&staged[threadIdx.x], in + 4 * threadIdx.x, sizeof(int4));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  if (4 * threadIdx.x < kWords) reinterpret_cast<int4*>(out)[threadIdx.x] = staged[threadIdx.x];
}

__global__ void copy_in_bulk(int* out, const int* in, int loaded, int stored, bool adds) {
#if __CUDA_ARCH__ >= 900
  __shared__ int4 staged[32];
  __shared__ uint64_t barrier;
  const unsigned buffer = in_shared(staged), done = in_shared(&barrier);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(done) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(done), "r"(loaded) : "memory");
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(buffer),
      "l"(in), "r"(loaded), "r"(done)
      : "memory");
  for (int is_done = 0; is_done == 0;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                 : "=r"(is_done)
                 : "r"(done)
                 : "memory");
  }
  if (adds) {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%0], [%1], %2;" ::"l"(out),
                 "r"(buffer), "r"(stored)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(out), "r"(buffer),
                 "r"(stored)
                 : "memory");
  }
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
#endif
}

// The next launch may start while this one runs.
__global__ void fill_late(int* out, int value) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  for (int i = 0; i < 100; ++i) __nanosleep(10'000);
  out[threadIdx.x] = value;
}

CASE_AND_TWIN(asynchronous_load) {
  int* out = device_ints(kWords);
  copy_by_threads<<<1, bytes_for(faulty) / 16>>>(out, device_ints(kWords, 7));
  conclude(out, 7);
}

CASE_AND_TWIN(bulk_load) {
  int* out = device_ints(kWords);
  copy_in_bulk<<<1, 1>>>(out, device_ints(kWords, 7), bytes_for(faulty), kBytes, false);
  conclude(out, 7);
}

CASE_AND_TWIN(bulk_store) {
  int* out = device_ints(kWords);
  copy_in_bulk<<<1, 1>>>(out, device_ints(kWords, 7), kBytes, bytes_for(faulty), false);
  conclude(out, 7);
}

CASE_AND_TWIN(bulk_reduction) {
  int* out = device_ints(kWords, 1);
  copy_in_bulk<<<1, 1>>>(out, device_ints(kWords, 7), kBytes, bytes_for(faulty), true);
  conclude(out, 8);
}

// The body's launch of the same kernel has other bounds, which are not known.
CASE_AND_TWIN(beside_a_conditional_node) {
  int* outer = device_ints(kWords);
  int* inner = device_ints(kWords);
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  fill<<<1, bytes_for(faulty) / sizeof(int), 0, stream>>>(outer, 1);
  OK(cudaStreamEndCapture(stream, &graph));
  cudaGraphNodeParams branch{cudaGraphNodeTypeConditional};
  branch.conditional.type = cudaGraphCondTypeIf;
  branch.conditional.size = 1;
  OK(cudaGraphConditionalHandleCreate(&branch.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  cudaGraphNode_t node = nullptr;
  OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &branch));
  cudaGraph_t body = branch.conditional.phGraph_out[0];
  OK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  fill<<<1, kWords, 0, stream>>>(inner, 2);
  OK(cudaStreamEndCapture(stream, &body));
  cudaGraphExec_t executable = nullptr;
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphLaunch(executable, stream));
  conclude(inner, 2);
}

CASE_AND_TWIN(overlapping_launches) {
  const std::vector<int*> outs = {device_ints(kWords), device_ints(kWords), device_ints(kWords)};
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t launch{1, kWords, 0, new_stream(), &early, 1};
  for (int* out : outs) {
    launch.blockDim = bytes_for(faulty && out == outs[1]) / sizeof(int);
    OK(cudaLaunchKernelEx(&launch, fill_late, out, 3));
  }
  conclude(outs[1], 3);
}
