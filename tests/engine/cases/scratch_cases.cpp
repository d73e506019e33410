// What a repair's scratch memory must not do to the program: tie streams together, outlive its context, or
// pile up.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <set>

#include "tests/support/cuda_scene.h"
#include "tests/support/stream_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = kMiB;

Copy shifted(Scene& scene) {
  const Address base = scene.device(kSize + 256);
  return {on_device(base + 256), on_device(base), {kSize}};
}

CUresult send(Scene& scene, const Copy& copy, CUstream stream) {
  scene.model.copy(copy.to, copy.from, copy.extent);
  return copy_1d(copy, stream);
}

// The first streams wait for a value that the last one writes after its own repair.
void repair_behind_a_flag(std::size_t waiting, bool destroy_them) {
  alarm(20);
  Scene scene;
  const Address flag = allocate_device(4);
  OK(cuMemsetD32(flag, 0, 1));
  std::vector<Copy> copies(waiting + 1);
  for (Copy& copy : copies) copy = shifted(scene);
  OK(cuCtxSynchronize());
  CUresult result = CUDA_SUCCESS;
  for (std::size_t i = 0; i <= waiting; ++i) {
    CUstream stream = new_stream();
    if (i < waiting) OK(cuStreamWaitValue32(stream, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
    result = send(scene, copies[i], stream);
    if (i == waiting) OK(cuStreamWriteValue32(stream, flag, 1, 0));
    if (destroy_them) OK(cuStreamDestroy(stream));
  }
  OK(cuCtxSynchronize());
  alarm(0);
  scene.conclude(result);
}

// Captures two repairs, with `between` between them, which gives the second one's stream.
template <class Between>
void capture_two(Between between) {
  Scene scene;
  const Copy copies[] = {shifted(scene), shifted(scene)};
  CUstream other = new_stream();
  begin_capture(scene.stream);
  order(scene.stream, other);
  CUresult result = CUDA_SUCCESS;
  for (const Copy& copy : copies)
    result = send(scene, copy, &copy == copies ? scene.stream : between(scene.stream, other));
  order(other, scene.stream);
  CUgraph graph = end_capture(scene.stream);

  std::vector<CUgraphNode> nodes(16);
  std::size_t count = nodes.size();
  OK(cuGraphGetNodes(graph, nodes.data(), &count));
  std::set<Address> scratch;
  for (std::size_t i = 0; i < count; ++i) {
    CUDA_MEMCPY3D node{};
    OK(cuGraphMemcpyNodeGetParams(nodes[i], &node));
    if (node.dstDevice != copies[0].to.base && node.dstDevice != copies[1].to.base)
      scratch.insert(node.dstDevice);
  }
  note_unsigned("blocks", scratch.size());
  OK(cuGraphGetRootNodes(graph, nullptr, &count));
  note_unsigned("roots", count);
  CUgraphExec executable = instantiate(graph);
  OK(cuGraphLaunch(executable, scene.stream));
  scene.conclude(result);
  OK(cuGraphExecDestroy(executable));
}

std::size_t free_memory() {
  std::size_t available = 0;
  std::size_t total = 0;
  OK(cuMemGetInfo(&available, &total));
  return available;
}

// Needs scratch memory and events.
void repair_here() {
  Scene scene;
  const Side rows = on_device(scene.blocks("#.#.#"), 2 * kGranule);
  const Copy copy{rows.offset(5, 0), rows, {3000, 3}};
  scene.model.copy(copy.to, copy.from, copy.extent);
  const CUresult result = copy_2d(copy, scene.stream);
  OK(cuStreamSynchronize(scene.stream));
  if (result == CUDA_SUCCESS) CHECK(std::strcmp(scene.model.look(), "right") == 0);
  scene.conclude(result);
}

// Nothing else of the process lives on, so that the driver hands the same handles out again.
template <class Begin, class End>
void repair_in_one_context_after_another(Begin begin, End end) {
  end_process_after_case();
  for (int round = 0; round < 3; ++round) {
    begin();
    repair_here();
    end();
  }
  use_device(0);
}

// Notes whether a blocking copy within the device has waited for the work before it. That ends when the call
// has returned, or after a while if the call is meant to wait.
void copy_behind_a_delay(Scene& scene, const Copy& copy, bool meant_to_wait = true) {
  static std::atomic<bool> over;
  over = false;
  if (!meant_to_wait) hold(nullptr);
  OK(cuLaunchHostFunc(
      nullptr,
      [](void*) {
        usleep(200'000);
        over = true;
      },
      nullptr));
  const CUresult result = send(scene, copy, nullptr);
  note("waited", over);
  finish();
  scene.conclude(result);
}

}  // namespace

CASE(streams_that_wait_for_another) { repair_behind_a_flag(4, false); }

CASE(stream_with_the_handle_of_a_waiting_one) { repair_behind_a_flag(1, true); }

CASE(parallel_branches) {
  capture_two([](CUstream, CUstream other) { return other; });
}

CASE(parallel_branches_on_one_stream) {
  capture_two([](CUstream stream, CUstream other) {
    order(stream, other);
    OK(call("cuStreamUpdateCaptureDependencies", 11030, stream, nullptr, std::size_t{0},
            CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    return stream;
  });
}

CASE(one_branch_on_two_streams) {
  capture_two([](CUstream stream, CUstream other) {
    order(stream, other);
    return other;
  });
}

CASE(graphs_come_and_go) {
  constexpr std::size_t kLarge = 32 * kMiB;
  Scene scene;
  const Address base = allocate_device(kLarge + 256);
  const std::size_t before = free_memory();
  const auto taken = [&] { return static_cast<long long>(before - std::min(before, free_memory())) >> 20; };
  std::vector<CUgraphExec> executables(8);
  for (CUgraphExec& executable : executables) {
    begin_capture(scene.stream);
    OK(cuMemcpyDtoDAsync(base + 256, base, kLarge, scene.stream));
    executable = instantiate(end_capture(scene.stream));
  }
  free_device(allocate_device(64));
  note("mib_while_alive", taken());
  for (CUgraphExec executable : executables) OK(cuGraphExecDestroy(executable));
  // The driver tells of a graph's end from a thread of its own.
  for (int tries = 0; tries < 100 && taken() >= 32; ++tries) {
    usleep(10'000);
    free_device(allocate_device(64));
  }
  note("mib_afterwards", taken());
  scene.captured(shifted(scene), copy_1d);
}

CASE(detached_contexts) {
  CUcontext context = nullptr;
  repair_in_one_context_after_another([&] { OK(call("cuCtxCreate", 3020, &context, 0U, 0)); },
                                      [&] { OK(call("cuCtxDetach", 2000, context)); });
}

CASE(green_contexts) {
  CUgreenCtx green = nullptr;
  repair_in_one_context_after_another([&] { green = create_green_context(); },
                                      [&] { OK(cuGreenCtxDestroy(green)); });
}

CASE(green_context_that_held_the_primary_one) {
  const auto leave_it_to_a_green_one = [] {
    CUgreenCtx green = create_green_context();
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuGreenCtxDestroy(green));
  };
  repair_in_one_context_after_another([] { use_device(0); }, leave_it_to_a_green_one);
}

CASE_AND_TWIN(download_after_a_detach) {
  Scene scene;
  const Address to = scene.pageable(4096);
  CUcontext context = nullptr;
  OK(call("cuCtxCreate", 3020, &context, 0U, 0));
  const Address block = allocate_device(64);
  if (!faulty) OK(call("cuCtxAttach", 2000, &context, 0U));
  OK(call("cuCtxDetach", 2000, context));
  note("result", cuMemcpyDtoH(pointer(to), block, 64));
  if (!faulty) OK(call("cuCtxDetach", 2000, context));
  use_device(0);
}

// What is allocated in a green context is the primary context's.
CASE(overrun_after_its_green_context) {
  Scene scene;
  CUgreenCtx green = create_green_context();
  const Address block = scene.device(1000);
  use_device(0);
  OK(cuGreenCtxDestroy(green));
  scene.blocking({on_host(scene.pageable(4096)), on_device(block), {1001}}, copy_1d);
}

CASE(memory_marked_as_synchronous) {
  Scene scene;
  const Copy copy = shifted(scene);
  const unsigned on = 1;
  OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, copy.from.base));
  copy_behind_a_delay(scene, copy);
}

CASE(context_marked_as_synchronous) {
  end_process_after_case();
  CUcontext context = nullptr;
  OK(call("cuCtxCreate", 3020, &context, unsigned{CU_CTX_SYNC_MEMOPS}, 0));
  Scene scene;
  copy_behind_a_delay(scene, shifted(scene));
}

CASE(memory_that_is_not_marked) {
  Scene scene;
  copy_behind_a_delay(scene, shifted(scene), false);
}

CASE(faults_in_two_contexts) {
  end_process_after_case();
  int failed = 0;
  for (int round = 0; round < 2; ++round) {
    CUcontext context = nullptr;
    if (call("cuCtxCreate", 3020, &context, 0U, 0) != CUDA_SUCCESS) break;
    launch_kernel("crash");
    for (int again = 0; again < 3; ++again) failed += cuCtxSynchronize() != CUDA_SUCCESS ? 1 : 0;
  }
  note("failed", failed);
}
