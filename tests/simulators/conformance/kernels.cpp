// Kernels: their names and parameters, the ways to launch them, their nodes, and their faults.
#include "tests/support/kernels.h"

#include <cstring>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

using namespace test;

namespace {

template <class Handle>
std::string name(CUresult (*query)(const char**, Handle), void* handle) {
  const char* text = nullptr;
  const CUresult result = query(&text, static_cast<Handle>(handle));
  return result == CUDA_SUCCESS ? text : "error " + std::to_string(result);
}

/// "offset+size" for each parameter, and the error after the last.
template <class Handle>
std::string layout(CUresult (*query)(Handle, size_t, size_t*, size_t*), void* handle) {
  std::string text;
  for (size_t index = 0, offset = 0, size = 0; index < 10; ++index) {
    if (const CUresult result = query(static_cast<Handle>(handle), index, &offset, &size))
      return text + "error " + std::to_string(result);
    text += std::to_string(offset) + "+" + std::to_string(size) + " ";
  }
  return text;
}

CUfunction function_of(CUkernel kernel) {
  CUfunction function = nullptr;
  need(cuKernelGetFunction(&function, kernel));
  return function;
}

/// The arguments of store_word, in both forms.
struct Store {
  Store(Address address, uint32_t number) : to(address), value(number) {}

  template <class Params = CUDA_KERNEL_NODE_PARAMS>
  Params node(CUfunction function, bool packed = false) {
    return {function, 1, 1, 1, 1, 1, 1, 0, packed ? nullptr : list, packed ? extra : nullptr};
  }

  Address to;
  uint32_t value;
  size_t size = sizeof to + sizeof value;
  void* list[2] = {&to, &value};
  void* extra[5] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &to, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                    CU_LAUNCH_PARAM_END};
};

CUresult launch_store(CUfunction function, CUstream on, void** list, void** extra) {
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, list, extra);
}

CUDA_KERNEL_NODE_PARAMS params_of(CUgraphNode node) {
  CUDA_KERNEL_NODE_PARAMS params{};
  need(cuGraphKernelNodeGetParams(node, &params));
  return params;
}

/// The form in which a node of store_word gives its arguments, and the value among them.
template <class Params>
std::string stored_value(const Params& params) {
  std::string text;
  if (params.kernelParams != nullptr)
    text += "listed " + std::to_string(*static_cast<uint32_t*>(params.kernelParams[1]));
  // The order of the keys is the driver's choice.
  std::string size;
  for (void** entry = params.extra; entry != nullptr && *entry != CU_LAUNCH_PARAM_END; entry += 2) {
    if (*entry == CU_LAUNCH_PARAM_BUFFER_POINTER)
      text += "packed " + std::to_string(static_cast<uint32_t*>(entry[1])[2]);
    if (*entry == CU_LAUNCH_PARAM_BUFFER_SIZE)
      size = " in " + std::to_string(*static_cast<size_t*>(entry[1]));
  }
  return text + size;
}

std::string handles(const CUDA_KERNEL_NODE_PARAMS& params, CUfunction function, CUkernel kernel) {
  const auto which = [&](const void* handle) -> std::string {
    if (handle == nullptr) return "null";
    if (handle == function) return "function";
    return handle == kernel ? "kernel" : "other";
  };
  return "func " + which(params.func) + ", kern " + which(params.kern) +
         (params.ctx != nullptr ? ", ctx" : "");
}

int byte_after(CUgraphExec exec, CUstream on, Address address) {
  need(cuGraphLaunch(exec, on));
  need(cuStreamSynchronize(on));
  return byte_at(address);
}

std::string outcome(const char* kernel, Address address) {
  const CUresult launched = launch_with(load_function(kernel), nullptr, address, 1U);
  return std::to_string(launched) + " then " + std::to_string(cuCtxSynchronize());
}

}  // namespace

CHECK(functions_and_their_parameters) {
  CUmodule loaded = nullptr;
  CUmodule owner = nullptr;
  CUfunction function = nullptr;
  OK(cuModuleLoadData(&loaded, kKernelsPtx));
  OK(cuModuleGetFunction(&function, loaded, kTwoPointers));
  OK(cuFuncGetModule(&owner, function));
  EXPECT(owner == loaded, true);
  EXPECT(name(cuFuncGetName, function), kTwoPointers);
  EXPECT(layout(cuFuncGetParamInfo, function), "0+8 8+8 error 1");
  EXPECT(layout(cuFuncGetParamInfo, load_function(kSmallStruct)), "0+4 8+24 error 1");
  EXPECT(layout(cuFuncGetParamInfo, load_function(kLargeStruct)), "0+64 error 1");
  EXPECT(layout(cuFuncGetParamInfo, load_function(kTrap)), "error 1");
  OK(cuModuleLoadData(&loaded, R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry mixed(.param .u8 a, .param .u16 b, .param .align 1 .b8 c[3], .param .f64 d, .param .f32 e,
                      .param .align 16 .b8 f[16], .param .u8 g, .param .u64 .ptr .global .align 16 h) { ret; }
)"));
  OK(cuModuleGetFunction(&function, loaded, "mixed"));
  EXPECT(layout(cuFuncGetParamInfo, function), "0+1 2+2 4+3 8+8 16+4 32+16 48+1 56+8 error 1");
}

CHECK(libraries_and_their_kernels) {
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUmodule loaded = nullptr;
  CUmodule owner = nullptr;
  OK(cuLibraryLoadData(&library, kKernelsPtx, nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT(cuLibraryGetKernel(&kernel, library, "missing"), 500);
  OK(cuLibraryGetKernel(&kernel, library, kSmallStruct));
  EXPECT(name(cuKernelGetName, kernel), kSmallStruct);
  EXPECT(layout(cuKernelGetParamInfo, kernel), "0+4 8+24 error 1");
  CUfunction function = function_of(kernel);
  EXPECT(function == static_cast<void*>(kernel), false);
  EXPECT(function_of(kernel) == function, true);
  EXPECT(name(cuFuncGetName, function), kSmallStruct);
  EXPECT(layout(cuFuncGetParamInfo, function), "0+4 8+24 error 1");
  OK(cuFuncGetModule(&owner, function));
  OK(cuLibraryGetModule(&loaded, library));
  EXPECT(owner == loaded, true);
  OK(cuLibraryUnload(library));
}

RISKY_CHECK(kernel_taken_for_a_function, kProcess) {
  CUkernel kernel = load_library_kernel(kTwoPointers);
  CUmodule owner = nullptr;
  EXPECT(name(cuFuncGetName, kernel), "error 400");
  EXPECT(layout(cuFuncGetParamInfo, kernel), "error 400");
  EXPECT(cuFuncGetModule(&owner, reinterpret_cast<CUfunction>(kernel)), 400);
}

RISKY_CHECK(function_taken_for_a_kernel, kProcess) {
  CUfunction function = load_function(kTwoPointers);
  CUfunction converted = nullptr;
  EXPECT(name(cuKernelGetName, function), "error 400");
  EXPECT(layout(cuKernelGetParamInfo, function), "error 400");
  EXPECT(cuKernelGetFunction(&converted, reinterpret_cast<CUkernel>(function)), 400);
}

RISKY_CHECK(code_in_another_context, kProcess) {
  CUfunction function = load_function(kTwoPointers);
  CUkernel kernel = load_library_kernel(kTwoPointers);
  CUfunction here = function_of(kernel);
  new_context();
  EXPECT(function_of(kernel) == here, false);
  OK(launch_with(kernel, nullptr, Address{}, Address{}));
  EXPECT(launch_with(function, nullptr, Address{}, Address{}), 400);
}

CHECK(kernel_queries_during_capture) {
  CUfunction function = load_function(kTwoPointers);
  CUkernel kernel = load_library_kernel(kTwoPointers);
  CUstream on = stream();
  begin_capture(on);
  EXPECT(name(cuFuncGetName, function), kTwoPointers);
  EXPECT(layout(cuFuncGetParamInfo, function), "0+8 8+8 error 1");
  EXPECT(name(cuFuncGetName, kernel), "error 400");
  EXPECT(name(cuKernelGetName, kernel), kTwoPointers);
  EXPECT(layout(cuKernelGetParamInfo, kernel), "0+8 8+8 error 1");
  function_of(kernel);
  end_capture(on);
}

CHECK(ways_to_launch) {
  CUstream on = stream();
  Store store(plain(4), 0);
  const auto stored = [&](CUresult result) {
    const uint32_t sent = store.value++;  // a launch has its own copy of its arguments
    need(cuCtxSynchronize());
    return result == CUDA_SUCCESS && byte_at(store.to) == sent;
  };
  const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, on};
  for (const cuuint64_t flags :
       {CU_GET_PROC_ADDRESS_LEGACY_STREAM, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM}) {
    const auto plainly =
        reinterpret_cast<decltype(&cuLaunchKernel)>(entry_point("cuLaunchKernel", 12000, flags));
    const auto extended =
        reinterpret_cast<decltype(&cuLaunchKernelEx)>(entry_point("cuLaunchKernelEx", 12000, flags));
    const auto cooperative = reinterpret_cast<decltype(&cuLaunchCooperativeKernel)>(
        entry_point("cuLaunchCooperativeKernel", 12000, flags));
    for (CUfunction function :
         {load_function(kStore), reinterpret_cast<CUfunction>(load_library_kernel(kStore))}) {
      about("from value " + std::to_string(++store.value));
      EXPECT(stored(plainly(function, 1, 1, 1, 1, 1, 1, 0, nullptr, store.list, nullptr)), true);
      EXPECT(stored(plainly(function, 1, 1, 1, 1, 1, 1, 0, on, nullptr, store.extra)), true);
      EXPECT(stored(extended(&config, function, store.list, nullptr)), true);
      EXPECT(stored(extended(&config, function, nullptr, store.extra)), true);
      EXPECT(stored(cooperative(function, 1, 1, 1, 1, 1, 1, 0, on, store.list)), true);
    }
  }
}

RISKY_CHECK(faulty_argument_lists, kProcess) {
  CUfunction function = load_function(kTwoPointers);
  Store arguments(0, 0);
  EXPECT(launch_store(function, nullptr, nullptr, nullptr), 1);
  arguments.size = 16;
  EXPECT(launch_store(function, nullptr, arguments.list, arguments.extra), 1);
  for (const auto& [size, expected] : {std::pair(16, 0), {8, 0}, {0, 1}, {24, 701}}) {
    about(std::to_string(size) + " packed bytes of 16");
    arguments.size = size;
    EXPECT(launch_store(function, nullptr, nullptr, arguments.extra), expected);
  }
}

CHECK(kernels_run_in_stream_order) {
  CUfunction store = load_function(kStore);
  CUstream on = stream();
  const Address device = plain(4);
  const Address out = pinned(8);
  OK(launch_with(store, on, device, 1U));
  OK(cuStreamSynchronize(on));
  const Gate gate(on);
  OK(launch_with(store, on, device, 2U));
  OK(launch_with(store, on, out + 4, 3U));
  OK(cuMemcpyDtoHAsync(host(out), device, 4, on));
  EXPECT(host(out)[4], 0);
  gate.open();
  OK(cuStreamSynchronize(on));
  EXPECT(host(out)[0] * 10 + host(out)[4], 23);
}

CHECK(captured_kernel_nodes) {
  CUstream on = stream();
  const Address to = plain(4);
  CUfunction function = load_function(kStore);
  CUkernel kernel = load_library_kernel(kStore);
  const auto captured = [&](void* handle, bool packed) {
    Store store(to, 5);
    begin_capture(on);
    OK(launch_store(static_cast<CUfunction>(handle), on, packed ? nullptr : store.list,
                    packed ? store.extra : nullptr));
    store.value = 6;
    CUgraph graph = end_capture(on);
    OK(cuMemsetD8Async(to, 0, 4, on));
    EXPECT(byte_after(instantiate(graph), on, to), 5);
    return params_of(nodes(graph).at(0));
  };
  EXPECT(stored_value(captured(function, false)), "listed 5");
  EXPECT(stored_value(captured(function, true)), "packed 5 in 12");
  EXPECT(handles(captured(function, false), function, nullptr), "func function, kern null, ctx");
  EXPECT(handles(captured(kernel, false), function_of(kernel), kernel), "func function, kern kernel, ctx");
  EXPECT(handles(captured(function_of(kernel), false), function_of(kernel), kernel),
         "func function, kern kernel, ctx");
}

CHECK(kernel_nodes_added_by_hand) {
  CUstream on = stream();
  CUkernel kernel = load_library_kernel(kStore);
  CUfunction function = load_function(kStore);
  Store store(plain(4), 1);
  CUgraphNode node = nullptr;

  about("the first ABI");
  using Old = CUDA_KERNEL_NODE_PARAMS_v1;
  const auto add =
      reinterpret_cast<CUresult (*)(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, const Old*)>(
          entry_point("cuGraphAddKernelNode", 10000));
  const auto get =
      reinterpret_cast<CUresult (*)(CUgraphNode, Old*)>(entry_point("cuGraphKernelNodeGetParams", 10000));
  auto old = store.node<Old>(function);
  OK(add(&node, new_graph(), nullptr, 0, &old));
  store.value = 2;
  OK(get(node, &old));
  EXPECT(stored_value(old), "listed 1");

  about("a CUkernel in each field");
  auto params = store.node(nullptr, true);
  params.kern = kernel;
  OK(cuGraphAddKernelNode(&node, new_graph(), nullptr, 0, &params));
  EXPECT(stored_value(params_of(node)), "packed 2 in 12");
  EXPECT(handles(params_of(node), function_of(kernel), kernel), "func function, kern kernel, ctx");
  params = store.node(reinterpret_cast<CUfunction>(kernel), true);
  EXPECT(cuGraphAddKernelNode(&node, new_graph(), nullptr, 0, &params), 400);

  about("as any node");
  CUgraph graph = new_graph();
  CUgraphNodeParams any{};
  any.type = CU_GRAPH_NODE_TYPE_KERNEL;
  any.kernel = store.node<CUDA_KERNEL_NODE_PARAMS_v3>(function);
  OK(reinterpret_cast<CUresult (*)(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUgraphNodeParams*)>(
      entry_point("cuGraphAddNode", 12020))(&node, graph, nullptr, 0, &any));
  store.value = 3;
  EXPECT(byte_after(instantiate(graph), on, store.to), 2);
}

CHECK(kernel_node_updates) {
  CUstream on = stream();
  CUfunction function = load_function(kStore);
  Store store(plain(4), 1);
  const auto listed = store.node(function);
  const auto packed = store.node(function, true);
  CUgraph graph = new_graph();
  CUgraphNode node = nullptr;
  OK(cuGraphAddKernelNode(&node, graph, nullptr, 0, &listed));
  CUgraphExec exec = instantiate(graph);
  store.value = 2;
  OK(cuGraphKernelNodeSetParams(node, &packed));
  EXPECT(stored_value(params_of(node)), "packed 2 in 12");
  EXPECT(byte_after(exec, on, store.to), 1);
  store.value = 3;
  OK(cuGraphExecKernelNodeSetParams(exec, node, &listed));
  EXPECT(stored_value(params_of(node)), "packed 2 in 12");
  EXPECT(byte_after(exec, on, store.to), 3);
  store.value = 4;
  CUgraphNodeParams any{};
  any.type = CU_GRAPH_NODE_TYPE_KERNEL;
  any.kernel = store.node<CUDA_KERNEL_NODE_PARAMS_v3>(function);
  OK(cuGraphExecNodeSetParams(exec, node, &any));
  EXPECT(byte_after(exec, on, store.to), 4);
  about("an update leaves a node disabled");
  CUgraphExecUpdateResultInfo info{};
  OK(cuGraphNodeSetEnabled(exec, node, 0));
  OK(cuGraphExecUpdate(exec, graph, &info));
  EXPECT(byte_after(exec, on, store.to), 4);
  OK(cuGraphNodeSetEnabled(exec, node, 1));
  EXPECT(byte_after(exec, on, store.to), 2);
}

RISKY_CHECK(what_a_kernel_can_reach, kContext) {
  plain(64);  // keeps the granule in use
  const Address freed = plain(64);
  OK(cuMemFree(freed));
  EXPECT(outcome(kStore, freed), "0 then 0");
  EXPECT(outcome(kStore, plain(64) + 64), "0 then 0");
  EXPECT(outcome(kStore, managed(64)), "0 then 0");
  EXPECT(outcome(kStore, registered(kPage, kPage)), "0 then 0");
  EXPECT(outcome(kLoad, blocks("r")), "0 then 0");
}

RISKY_CHECK(load_from_null, kContext) { EXPECT(outcome(kLoad, 0), "0 then 700"); }
RISKY_CHECK(store_into_a_hole, kContext) { EXPECT(outcome(kStore, blocks("#.") + kG), "0 then 700"); }
RISKY_CHECK(store_into_read_only_memory, kContext) { EXPECT(outcome(kStore, blocks("r")), "0 then 700"); }
RISKY_CHECK(misaligned_store, kContext) { EXPECT(outcome(kStore, plain(64) + 2), "0 then 716"); }

RISKY_CHECK(store_after_a_large_free, kContext) {
  CUfunction store = load_function(kStore);
  const Address freed = plain(4 * kG);
  OK(cuMemFree(freed));
  OK(launch_with(store, nullptr, freed + 2 * kG, 1U));
  EXPECT(cuStreamSynchronize(nullptr), 700);
  EXPECT(launch_with(store, nullptr, freed, 1U), 700);
}

RISKY_CHECK(store_into_pageable_memory, kContext) {
  int reaches = 0;
  OK(cuDeviceGetAttribute(&reaches, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0));
  EXPECT(outcome(kStore, pageable(kPage)), reaches != 0 ? "0 then 0" : "0 then 700");
}

RISKY_CHECK(store_into_a_host_pool, kContext) {
  CUmemoryPool pool = host_pool();
  Address block = 0;
  OK(cuMemAllocFromPoolAsync(&block, 64, pool, nullptr));
  EXPECT(outcome(kStore, block), "0 then 700");
}

}  // namespace memguard::conformance
