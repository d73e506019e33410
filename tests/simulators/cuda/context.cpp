// Primary and created contexts, and each thread's stack of them.
#include "tests/simulators/cuda/context.h"

#include <array>
#include <deque>

#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/device.h"
#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/module.h"
#include "tests/simulators/cuda/newer_abi.h"
#include "tests/simulators/cuda/queue.h"

namespace memguard::sim {
namespace {

Context& new_context(CUdevice device) {
  const auto context = std::make_shared<Context>();
  context->device = device;
  Contexts::add(context);
  return *context;
}

void start(Context& context) {
  static unsigned long long last_id = 0;
  context.id = ++last_id;
  context.alive = true;
  context.legacy = new_stream(context, StreamKind::kLegacy);
}

void end(Context& context) {
  if (!context.alive) return;
  drain(context);
  context.alive = false;
  context.sticky = CUDA_SUCCESS;
  context.peers.clear();
  context.awaited.clear();
  for (const auto& [handle, other] : Contexts::all()) other->peers.erase(&context);
  abandon_captures(context);
  for (const auto& [handle, event] : Events::all()) {
    if (context.parent != nullptr && event->point.stream && event->point.stream->context == &context)
      event->point = {};
  }
  if (context.parent != nullptr) return;  // a green context leaks its streams
  const auto ends = [&](const auto& entry) { return context.includes(*entry.second->context); };
  std::erase_if(Streams::all(), ends);
  std::erase_if(Events::all(), ends);
  for (const auto& [handle, other] : Contexts::all()) {
    if (other->parent == &context) end(*other);
  }
  unload_modules(context);
  release_memory(context);
}

Context& primary(CUdevice device) {
  static std::array<Context*, kDevices> primaries;
  Context*& context = primaries[valid_device(device)];
  if (context == nullptr) {
    context = &new_context(device);
    context->primary = true;
  }
  return *context;
}

void primary_retain(CUcontext* out, CUdevice device) {
  Context& context = primary(device);
  at(out) = Contexts::of(context);
  if (!context.alive) start(context);
  ++context.retains;
}

void primary_release(CUdevice device) {
  Context& context = primary(device);
  require(context.retains > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.retains == 0) end(context);
}

void primary_reset(CUdevice device) { end(primary(device)); }
void primary_set_flags(CUdevice device, unsigned flags) { primary(device).flags = flags; }

void primary_state(CUdevice device, unsigned* flags, int* active) {
  at(flags) = primary(device).flags;
  at(active) = primary(device).alive;
}

void create(CUcontext* out, unsigned flags, CUdevice device) {
  require(out != nullptr && flags <= 0xff);
  Context& context = new_context(valid_device(device));
  context.flags = flags;
  start(context);
  this_thread().stack.push_back(&context);
  *out = Contexts::of(context);
}

void create_v3(CUcontext* out, void*, int, unsigned flags, CUdevice device) { create(out, flags, device); }

void create_v4(CUcontext* out, const ContextParams* params, unsigned flags, CUdevice device) {
  create(out, flags, device);
  Contexts::get(*out)->in_graphics = params != nullptr && params->graphics != nullptr;
}

Context* top() { return this_thread().stack.empty() ? nullptr : this_thread().stack.back(); }

void destroy(CUcontext handle) {
  require(handle != nullptr);
  Context& context = *Contexts::get(handle);
  require(context.alive && !context.owner().primary, CUDA_ERROR_INVALID_CONTEXT);
  end(context);
  if (top() == &context) this_thread().stack.pop_back();
}

void get_current(CUcontext* out) { at(out) = reinterpret_cast<CUcontext>(top()); }

void push(CUcontext handle) {
  require(handle != nullptr);
  this_thread().stack.push_back(Contexts::get(handle).get());
}

void pop(CUcontext* out) {
  require(top() != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  set_optional(out, Contexts::of(*top()));
  this_thread().stack.pop_back();
}

void set_current(CUcontext handle) {
  Context* context = handle != nullptr ? Contexts::get(handle).get() : nullptr;
  if (top() != nullptr) this_thread().stack.pop_back();
  if (context != nullptr) this_thread().stack.push_back(context);
}

/// For the queries that a fault does not stop.
Context& living(CUcontext handle) {
  Context* context = handle != nullptr ? Contexts::get(handle).get() : top();
  if (context == nullptr) fail(CUDA_ERROR_INVALID_CONTEXT);
  require(context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *context;
}

void attach(CUcontext* out, unsigned flags) {
  Context& context = living(nullptr);
  require(out != nullptr && flags == 0);
  ++context.attachments;
  *out = Contexts::of(context);
}

void detach(CUcontext handle) {
  Context& context = living(nullptr);
  require(handle == Contexts::of(context), CUDA_ERROR_INVALID_CONTEXT);
  if (context.attachments > 0) {
    --context.attachments;
  } else if (!context.primary) {
    destroy(handle);
  }
}

void get_device_v2(CUdevice* out, CUcontext handle) { at(out) = living(handle).device; }
void get_device(CUdevice* out) { get_device_v2(out, nullptr); }
void get_flags(unsigned* out) { at(out) = living(nullptr).flags; }
void set_flags(unsigned flags) { living(nullptr).flags = flags; }
void get_id(CUcontext handle, unsigned long long* out) { at(out) = living(handle).id; }
void get_limit(size_t* out, CUlimit limit) { at(out) = current_context().limits[limit]; }
void set_limit(CUlimit limit, size_t value) { current_context().limits[limit] = value; }

void get_api_version(CUcontext handle, unsigned* out) {
  living(handle);
  at(out) = 3020;
}

void get_priority_range(int* least, int* greatest) {
  current_context();
  set_optional(least, 0);
  set_optional(greatest, kGreatestPriority);
}

void synchronize_v2(CUcontext handle) {
  Context& context = context_or_current(handle);
  forbid_captures_in(context);
  drain(context);
  usable(context);
}

void synchronize() { synchronize_v2(nullptr); }

void enable_peer(CUcontext handle, unsigned flags) {
  Context& context = current_context().owner();
  Context& peer = usable(*Contexts::get(handle)).owner();
  require(flags == 0);
  require(are_peers(context.device, peer.device), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  require(context.peers.insert(&peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

void disable_peer(CUcontext handle) {
  require(current_context().owner().peers.erase(&Contexts::get(handle)->owner()) == 1,
          CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

}  // namespace

Thread& this_thread() {
  // Kept elsewhere, since a thread_local with a destructor would be gone before the program's own.
  thread_local Thread* thread = nullptr;
  if (thread == nullptr) thread = &global<std::deque<Thread>>().emplace_back();
  return *thread;
}

Context& usable(Context& context) {
  require(context.alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(context.owner().sticky == CUDA_SUCCESS, context.owner().sticky);
  return context;
}

Context& context_or_current(CUcontext handle) { return usable(living(handle)); }
Context& current_context() { return context_or_current(nullptr); }

Context& start_green_context(CUdevice device) {
  CUcontext parent = nullptr;
  primary_retain(&parent, device);
  Context& context = new_context(device);
  context.parent = &primary(device);
  start(context);
  return context;
}

void end_green_context(Context& context) {
  end(context);
  primary_release(context.device);
}

ENTRY(cuDevicePrimaryCtxRetain, , 7000, primary_retain);
ENTRY(cuDevicePrimaryCtxRelease, , 7000, primary_release);
ENTRY(cuDevicePrimaryCtxRelease, _v2, 11000, primary_release);
ENTRY(cuDevicePrimaryCtxReset, , 7000, primary_reset);
ENTRY(cuDevicePrimaryCtxReset, _v2, 11000, primary_reset);
ENTRY(cuDevicePrimaryCtxSetFlags, , 7000, primary_set_flags);
ENTRY(cuDevicePrimaryCtxSetFlags, _v2, 11000, primary_set_flags);
ENTRY(cuDevicePrimaryCtxGetState, , 7000, primary_state);
ENTRY(cuCtxCreate, , 2000, create);
ENTRY(cuCtxCreate, _v2, 3020, create);
ENTRY(cuCtxCreate, _v3, 11040, create_v3);
ENTRY(cuCtxCreate, _v4, 12050, create_v4);
ENTRY(cuCtxDestroy, , 2000, destroy);
ENTRY(cuCtxDestroy, _v2, 4000, destroy);
ENTRY(cuCtxAttach, , 2000, attach);
ENTRY(cuCtxDetach, , 2000, detach);
ENTRY(cuCtxPushCurrent, , 2000, push);
ENTRY(cuCtxPushCurrent, _v2, 4000, push);
ENTRY(cuCtxPopCurrent, , 2000, pop);
ENTRY(cuCtxPopCurrent, _v2, 4000, pop);
ENTRY(cuCtxGetCurrent, , 4000, get_current);
ENTRY(cuCtxSetCurrent, , 4000, set_current);
ENTRY(cuCtxGetDevice, , 2000, get_device);
ENTRY(cuCtxGetDevice, _v2, 13000, get_device_v2);
ENTRY(cuCtxGetFlags, , 7000, get_flags);
ENTRY(cuCtxSetFlags, , 12010, set_flags);
ENTRY(cuCtxGetId, , 12000, get_id);
ENTRY(cuCtxGetLimit, , 3010, get_limit);
ENTRY(cuCtxSetLimit, , 3010, set_limit);
ENTRY(cuCtxGetApiVersion, , 3020, get_api_version);
ENTRY(cuCtxGetStreamPriorityRange, , 5050, get_priority_range);
ENTRY(cuCtxSynchronize, , 2000, synchronize);
ENTRY(cuCtxSynchronize, _v2, 13000, synchronize_v2);
ENTRY(cuCtxEnablePeerAccess, , 4000, enable_peer);
ENTRY(cuCtxDisablePeerAccess, , 4000, disable_peer);

}  // namespace memguard::sim
