// Holds memguard's declarations of the Sanitizer API against the real headers. It only has to compile.
#include <sanitizer_callbacks.h>
#include <sanitizer_patching.h>

#include "analysis/inside/sheet.h"
#include "interpose/frontends/sanitizer/abi.h"

namespace memguard::sanitizer {

template <class Ours, class Theirs>
constexpr bool same(Ours ours, Theirs theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}
#define SAME_PLACE(Ours, ours, Theirs, theirs) static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs))

static_assert(same(kSubscriberTaken, SANITIZER_ERROR_MAX_LIMIT_REACHED));
static_assert(same(Domain::resource, SANITIZER_CB_DOMAIN_RESOURCE));
static_assert(same(Domain::launch, SANITIZER_CB_DOMAIN_LAUNCH));
static_assert(same(Domain::graphs, SANITIZER_CB_DOMAIN_GRAPHS));
static_assert(same(kContextEnding, SANITIZER_CBID_RESOURCE_CONTEXT_DESTROY_STARTING));
static_assert(same(kModuleLoaded, SANITIZER_CBID_RESOURCE_MODULE_LOADED));
static_assert(same(kModuleUnloading, SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING));
static_assert(same(kMemoryMade, SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_ALLOC));
static_assert(same(kMemoryFreed, SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_FREE));
static_assert(same(kLaunchBegins, SANITIZER_CBID_LAUNCH_BEGIN));
static_assert(same(kNodeBegins, SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN));
static_assert(same(NodeData::kKernel, CU_GRAPH_NODE_TYPE_KERNEL));
static_assert(same(Instruction::global_access, SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS));
static_assert(same(Instruction::async_copy, SANITIZER_INSTRUCTION_MEMCPY_ASYNC));
static_assert(same(Instruction::bulk_load, SANITIZER_INSTRUCTION_BULK_COPY_GLOBAL_TO_SHARED));
static_assert(same(Instruction::bulk_store, SANITIZER_INSTRUCTION_BULK_COPY_SHARED_TO_GLOBAL));
static_assert(same(Instruction::bulk_reduction, SANITIZER_INSTRUCTION_BULK_REDUCTION_SHARED_TO_GLOBAL));
static_assert(same(inside::kReads, SANITIZER_MEMORY_DEVICE_FLAG_READ));
static_assert(same(inside::kWrites, SANITIZER_MEMORY_DEVICE_FLAG_WRITE));

SAME_PLACE(ContextData, context, Sanitizer_ResourceContextData, context);
SAME_PLACE(ModuleData, context, Sanitizer_ResourceModuleData, context);
SAME_PLACE(ModuleData, module, Sanitizer_ResourceModuleData, module);
SAME_PLACE(ModuleData, cubin_size, Sanitizer_ResourceModuleData, cubinSize);
SAME_PLACE(ModuleData, cubin, Sanitizer_ResourceModuleData, pCubin);
SAME_PLACE(MemoryData, address, Sanitizer_ResourceMemoryData, address);
SAME_PLACE(MemoryData, size, Sanitizer_ResourceMemoryData, size);
SAME_PLACE(LaunchData, stream, Sanitizer_LaunchData, hStream);
SAME_PLACE(LaunchData, module, Sanitizer_LaunchData, module);
SAME_PLACE(LaunchData, function, Sanitizer_LaunchData, function);
SAME_PLACE(LaunchData, name, Sanitizer_LaunchData, functionName);
SAME_PLACE(LaunchData, launch, Sanitizer_LaunchData, hLaunch);
SAME_PLACE(LaunchData, grid, Sanitizer_LaunchData, gridId);
SAME_PLACE(NodeData, node, Sanitizer_GraphNodeLaunchData, node);
SAME_PLACE(NodeData, type, Sanitizer_GraphNodeLaunchData, nodeType);
SAME_PLACE(NodeData, launch, Sanitizer_GraphNodeLaunchData, launchData);

}  // namespace memguard::sanitizer
