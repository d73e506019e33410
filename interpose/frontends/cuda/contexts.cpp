// The entry points by which a context ends.
#include "interpose/calls/tracker.h"
#include "interpose/frontends/cuda/backend.h"

namespace memguard::cuda {
namespace {

// Nothing if memguard is off, or has given up.
template <class Question>
auto ask(const Tracker& tracker, const Question& question) {
  std::invoke_result_t<Question, CudaQuestions&> answer{};
  if (tracker) shielded(tracker.runtime(), [&] { answer = question(Cuda::of(tracker.runtime()).questions); });
  return answer;
}

// A primary context takes its green ones along.
Status ended(Tracker& tracker, Status status, Handle context) {
  if (status != 0 || context == 0) return status;
  for (const Handle green :
       ask(tracker, [&](CudaQuestions& cuda) { return cuda.green_contexts_of(context); }))
    tracker.context_ended(0, [&] { return green; });
  return tracker.context_ended(0, [&] { return context; });
}

Status destroy(const Route& call, CUcontext context) {
  Tracker tracker(call);
  tracker.context_ending(address_of(context));
  return ended(tracker, call(context), address_of(context));
}

// It must be current, and is destroyed if this was its last user.
Status detach(const Route& call, CUcontext context) {
  Tracker tracker(call);
  tracker.context_ending(address_of(context));
  const Status status = call(context);
  const bool gone = ask(tracker, [&](CudaQuestions& cuda) {
    return cuda.current_context() != address_of(context) || cuda.current_device() == kNoDevice;
  });
  return ended(tracker, status, gone ? address_of(context) : 0);
}

Handle primary_context(const Tracker& tracker, CUdevice device) {
  return ask(tracker, [&](CudaQuestions& cuda) { return cuda.primary_context(device); });
}

// A release ends the context only if it is the last, and only the driver has counted them all.
template <bool kReset>
Status end_primary(const Route& call, CUdevice device) {
  Tracker tracker(call);
  const Handle context = primary_context(tracker, device);
  tracker.context_ending(context);
  const Status status = call(device);
  return ended(tracker, status, kReset || primary_context(tracker, device) == 0 ? context : 0);
}

Handle context_of_green(const Tracker& tracker, void* green) {
  return ask(tracker, [&](CudaQuestions& cuda) {
    CUcontext context = nullptr;
    return green != nullptr && cuda.driver.cuCtxFromGreenCtx(&context, green) == CUDA_SUCCESS
               ? address_of(context)
               : 0;
  });
}

Status create_green(const Route& call, void** green, void* resources, CUdevice device, unsigned flags) {
  Tracker tracker(call);
  return tracker.on_success(call(green, resources, device, flags), [&](Table&) {
    if (const Handle context = context_of_green(tracker, *green))
      Cuda::of(tracker.runtime()).questions.set_owner(context, primary_context(tracker, device));
  });
}

// It also releases the primary context, perhaps for the last time.
Status destroy_green(const Route& call, void* green) {
  Tracker tracker(call);
  const Handle context = context_of_green(tracker, green);
  const Handle owner = ask(tracker, [&](CudaQuestions& cuda) { return cuda.owner_of(context); });
  tracker.context_ending(owner);
  const Status status = ended(tracker, call(green), context);
  const bool owner_is_gone = status == 0 && ask(tracker, [&](CudaQuestions& cuda) {
                               cuda.set_owner(context, 0);
                               for (int device = 0; device < cuda.device_count(); ++device) {
                                 if (cuda.primary_context(device) == owner) return false;
                               }
                               return true;
                             });
  return ended(tracker, status, owner_is_gone ? owner : 0);
}

}  // namespace

CUDA_ENTRY(cuCtxDestroy, destroy);
CUDA_ENTRY(cuCtxDestroy_v2, destroy);
CUDA_ENTRY(cuDevicePrimaryCtxReset, end_primary<true>);
CUDA_ENTRY(cuDevicePrimaryCtxReset_v2, end_primary<true>);
CUDA_ENTRY(cuDevicePrimaryCtxRelease, end_primary<false>);
CUDA_ENTRY(cuDevicePrimaryCtxRelease_v2, end_primary<false>);
// The header calls the first deprecated, and may lack the others.
CUDA_NEWER_ENTRY(cuCtxDetach, detach);
CUDA_NEWER_ENTRY(cuGreenCtxCreate, create_green);
CUDA_NEWER_ENTRY(cuGreenCtxDestroy, destroy_green);

}  // namespace memguard::cuda
