// Green contexts. Each has streams of its own; its memory, code and events are the primary context's.
#include <algorithm>

#include "tests/simulators/cuda/device.h"
#include "tests/simulators/cuda/queue.h"

namespace memguard::sim {
namespace {

constexpr unsigned kSmallestGroup = 8;  // of multiprocessors

struct Description {};

/// Its handle is not the CUcontext's.
struct GreenContext {
  Context* context;
};

using Descriptions = Handles<Description, CUdevResourceDesc>;
using GreenContexts = Handles<GreenContext, CUgreenCtx, CUDA_ERROR_INVALID_CONTEXT>;

CUdevResource multiprocessors(unsigned count) {
  CUdevResource resource{};
  resource.type = CU_DEV_RESOURCE_TYPE_SM;
  resource.sm.smCount = count;
  return resource;
}

void get_resource(CUdevice device, CUdevResource* out, CUdevResourceType type) {
  valid_device(device);
  require(type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
  at(out) = multiprocessors(kMultiprocessors);
}

void split(CUdevResource* groups, unsigned* count, const CUdevResource* whole, CUdevResource* rest, unsigned,
           unsigned least) {
  const unsigned all = at(whole).sm.smCount;
  const unsigned size = (std::max(least, 1U) + kSmallestGroup - 1) / kSmallestGroup * kSmallestGroup;
  require(size <= all, CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
  at(count) = groups != nullptr ? std::min(at(count), all / size) : all / size;
  if (groups != nullptr) std::fill_n(groups, *count, multiprocessors(size));
  set_optional(rest, multiprocessors(all - *count * size));
}

void describe(CUdevResourceDesc* out, CUdevResource* resources, unsigned count) {
  require(count > 0 && at(resources).type == CU_DEV_RESOURCE_TYPE_SM);
  at(out) = Descriptions::add(std::make_shared<Description>());
}

void create(CUgreenCtx* out, CUdevResourceDesc description, CUdevice device, unsigned flags) {
  Descriptions::get(description);
  require(out != nullptr && flags == CU_GREEN_CTX_DEFAULT_STREAM);
  Context& context = start_green_context(device);
  *out = context.green_handle = GreenContexts::add(std::make_shared<GreenContext>(GreenContext{&context}));
}

Context& context_of(CUgreenCtx handle) { return *GreenContexts::get(handle)->context; }

void destroy(CUgreenCtx handle) {
  Context& context = context_of(handle);
  GreenContexts::remove(handle);
  end_green_context(context);
}

void convert(CUcontext* out, CUgreenCtx handle) { at(out) = Contexts::of(context_of(handle)); }

void create_stream(CUstream* out, CUgreenCtx handle, unsigned flags, int priority) {
  require(out != nullptr && flags == CU_STREAM_NON_BLOCKING);
  *out = add_stream(usable(context_of(handle)), flags, priority);
}

void green_context_of(CUstream stream, CUgreenCtx* out) {
  at(out) = stream_of(stream)->context->green_handle;
}
void record_event(CUgreenCtx handle, CUevent event) { record_context(usable(context_of(handle)), event); }
void wait_event(CUgreenCtx handle, CUevent event) { hold_context(usable(context_of(handle)), event); }

}  // namespace

ENTRY(cuDeviceGetDevResource, , 12040, get_resource);
ENTRY(cuDevSmResourceSplitByCount, , 12040, split);
ENTRY(cuDevResourceGenerateDesc, , 12040, describe);
ENTRY(cuGreenCtxCreate, , 12040, create);
ENTRY(cuGreenCtxDestroy, , 12040, destroy);
ENTRY(cuCtxFromGreenCtx, , 12040, convert);
ENTRY(cuGreenCtxStreamCreate, , 12050, create_stream);
ENTRY(cuStreamGetGreenCtx, , 12040, green_context_of);
ENTRY(cuGreenCtxRecordEvent, , 12040, record_event);
ENTRY(cuGreenCtxWaitEvent, , 12040, wait_event);

}  // namespace memguard::sim
