// The real calls by which the CUDA backend carries out a plan.
#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/cuda/strided_kernel.h"
#include "interpose/races/ordering.h"

namespace memguard::cuda {
namespace {

template <class Object>
Object as(Handle handle) {
  return static_cast<Object>(pointer_to(handle));
}

template <class Forms, class... Args>
Status send(const Forms& forms, const Stream& stream, Args... args) {
  if (!stream.blocking) return forms.async(args..., handle_of(stream));
  return stream.per_thread ? forms.per_thread(args...) : forms.legacy(args...);
}

CUmemorytype type_of(const Endpoint& endpoint) {
  constexpr std::array kTypes = {CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_UNIFIED,
                                 CU_MEMORYTYPE_ARRAY};
  return kTypes[static_cast<size_t>(endpoint.claim)];
}

// The three parameter blocks share their field names.
template <class Parameters>
Parameters parameters_of(const Transfer& transfer) {
  const Endpoint& from = transfer.source;
  const Endpoint& to = transfer.destination;
  const auto only = [](const Endpoint& end, bool wanted) { return wanted ? end.base : 0; };
  const auto on_device = [](const Endpoint& end) {
    return end.claim == Claim::device || end.claim == Claim::unified;
  };
  Parameters copy{};
  copy.srcMemoryType = type_of(from);
  copy.dstMemoryType = type_of(to);
  copy.srcHost = pointer_to(only(from, from.claim == Claim::host));
  copy.dstHost = pointer_to(only(to, to.claim == Claim::host));
  copy.srcDevice = only(from, on_device(from));
  copy.dstDevice = only(to, on_device(to));
  copy.srcArray = as<CUarray>(only(from, !from.addressed()));
  copy.dstArray = as<CUarray>(only(to, !to.addressed()));
  copy.srcXInBytes = from.offset.x;
  copy.dstXInBytes = to.offset.x;
  copy.srcY = from.offset.y;
  copy.dstY = to.offset.y;
  copy.srcPitch = from.pitch;
  copy.dstPitch = to.pitch;
  copy.WidthInBytes = transfer.extent.width;
  copy.Height = transfer.extent.height;
  if constexpr (requires { copy.Depth; }) {
    copy.srcZ = from.offset.z;
    copy.dstZ = to.offset.z;
    copy.srcHeight = from.slice_rows;
    copy.dstHeight = to.slice_rows;
    copy.Depth = transfer.extent.depth;
  }
  if constexpr (requires { copy.srcContext; }) {
    copy.srcContext = as<CUcontext>(from.context);
    copy.dstContext = as<CUcontext>(to.context);
  }
  return copy;
}

Status issue_fill(const Driver& driver, const Transfer& fill) {
  const Endpoint& to = fill.destination;
  const size_t elements = fill.extent.width / fill.fill.element;
  const auto in = [&](const auto& forms, auto value) {
    return send(forms, fill.stream, CUdeviceptr{to.base}, to.pitch, value, elements, fill.extent.height);
  };
  if (fill.fill.element == 1) return in(driver.cuMemsetD2D8_v2, static_cast<unsigned char>(fill.fill.value));
  if (fill.fill.element == 2)
    return in(driver.cuMemsetD2D16_v2, static_cast<unsigned short>(fill.fill.value));
  return in(driver.cuMemsetD2D32_v2, fill.fill.value);
}

class CudaActions final : public Actions {
 public:
  explicit CudaActions(CudaQuestions& questions) : driver(questions.driver), questions_(questions) {}

  bool kernel_ready(Size pieces, bool at_any_cost) override {
    // Loading may wait for the device, and so for ever behind work that waits for this thread.
    Runtime& runtime = *t_thread->runtime;
    const Ordering* order =
        t_thread->follows_work ? &Ordering::of(runtime, Cuda::of(runtime).backend) : nullptr;
    const bool held_up =
        order != nullptr && (order->schedule.waits_unseen() || order->races.host_functions != 0);
    return kernel_.ready(questions_.current_context(), pieces, at_any_cost, held_up);
  }
  Status issue_strided(const Transfer& transfer) override {
    return kernel_.launch(questions_.current_context(), transfer, handle_of(transfer.stream));
  }

  Address share_pages(void* pages, Size size) override {
    CUdeviceptr on_device = 0;
    const Unlogged unlogged;
    if (driver.cuMemHostRegister_v2(pages, size, CU_MEMHOSTREGISTER_DEVICEMAP) == CUDA_SUCCESS)
      driver.cuMemHostGetDevicePointer_v2(&on_device, pages, 0);
    return on_device;
  }
  Status write_mark(const Stream& stream, Address word, uint32_t value) override {
    return driver.cuStreamWriteValue32_v2(handle_of(stream), word, value, CU_STREAM_WRITE_VALUE_DEFAULT);
  }

  void forget_context(Handle context) override { kernel_.forget(context); }

  Status synchronize(const Stream& stream) override { return driver.cuStreamSynchronize(handle_of(stream)); }
  Status synchronize_context() override { return driver.cuCtxSynchronize(); }

  Status issue(const Transfer& transfer) override {
    if (transfer.is_fill()) return issue_fill(driver, transfer);
    const Endpoint& from = transfer.source;
    const Endpoint& to = transfer.destination;
    const Stream& stream = transfer.stream;
    const bool addressed = from.addressed() && to.addressed();
    const bool peers = from.context != 0 && to.context != 0;
    if (addressed && transfer.extent.linear()) {
      if (!peers || from.claim != Claim::device || to.claim != Claim::device)
        return send(driver.cuMemcpy, stream, to.base, from.base, transfer.extent.width);
      return send(driver.cuMemcpyPeer, stream, to.base, as<CUcontext>(to.context), from.base,
                  as<CUcontext>(from.context), transfer.extent.width);
    }
    if (peers) {
      const auto copy = parameters_of<CUDA_MEMCPY3D_PEER>(transfer);
      return send(driver.cuMemcpy3DPeer, stream, &copy);
    }
    if (addressed && transfer.extent.depth == 1) {
      const auto copy = parameters_of<CUDA_MEMCPY2D>(transfer);
      return send(driver.cuMemcpy2DUnaligned_v2, stream, &copy);
    }
    const auto copy = parameters_of<CUDA_MEMCPY3D>(transfer);
    return send(driver.cuMemcpy3D_v2, stream, &copy);
  }

  Status issue_labelled(const Transfer& transfer) override {
    const Address to = transfer.destination.base;
    const Address from = transfer.source.base;
    return transfer.source.claim == Claim::host
               ? driver.cuMemcpyHtoD_v2(to, pointer_to(from), transfer.extent.width)
               : driver.cuMemcpyDtoH_v2(pointer_to(to), from, transfer.extent.width);
  }

  bool kernel_reaches(const Record& allocation) override {
    // A kernel would migrate managed pages, and a copy does not.
    if (allocation.kind == Kind::managed) return false;
    if (allocation.kind != Kind::pinned && allocation.device != questions_.current_device()) return false;
    if (allocation.context != 0 && allocation.context != questions_.owner_of(questions_.current_context()))
      return false;
    CUdeviceptr on_device = 0;
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    void* answer = &on_device;
    return driver.cuPointerGetAttributes(1, &asked, &answer, allocation.address) == CUDA_SUCCESS &&
           on_device == allocation.address;
  }

  std::optional<Visit> enter(const Stream& stream) override {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUcontext context = nullptr;
    if (driver.cuStreamGetCaptureInfo_v2(handle_of(stream), &capture, &id, nullptr, nullptr, nullptr) !=
            CUDA_SUCCESS ||
        capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED ||
        driver.cuStreamGetCtx(handle_of(stream), &context) != CUDA_SUCCESS ||
        push_context(address_of(context)) != 0) {
      return std::nullopt;
    }
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    // In another mode, an allocation of scratch memory would spoil a capture.
    if (driver.cuThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS) {
      pop_context();
      return std::nullopt;
    }
    Visit visit{address_of(context), std::nullopt, mode, questions_.owner_of(address_of(context))};
    // A destroyed stream's handle can come back while it still has work, but its id cannot. Asking for the id
    // of a stream under capture would spoil that.
    unsigned long long stream_id = 0;
    if (capture == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
      visit.capture = id;
    } else if (driver.cuStreamGetId(handle_of(stream), &stream_id) == CUDA_SUCCESS) {
      visit.stream = stream_id + 1;
    }
    return visit;
  }

  void leave(const Visit& visit) override {
    auto mode = static_cast<CUstreamCaptureMode>(visit.saved_mode);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    pop_context();
  }

  Handle context_for(const Place& place) override {
    if (place.record && place.record->context != 0 && place.record->kind != Kind::import)
      return place.record->context;
    if (place.device == questions_.current_device()) return questions_.current_context();
    if (const Handle active = questions_.primary_context(place.device)) return active;
    // Mappings need no context, so the device may have none yet. This reference is kept for the queued work.
    CUcontext context = nullptr;
    driver.cuDevicePrimaryCtxRetain(&context, place.device);
    return address_of(context);
  }

  Status push_context(Handle context) override { return driver.cuCtxPushCurrent_v2(as<CUcontext>(context)); }

  void pop_context() override {
    CUcontext popped = nullptr;
    driver.cuCtxPopCurrent_v2(&popped);
  }

  Address allocate_scratch(Staging staging, Size bytes) override {
    if (staging == Staging::through_host) {
      void* pinned = nullptr;
      return driver.cuMemHostAlloc(&pinned, bytes, CU_MEMHOSTALLOC_PORTABLE) == CUDA_SUCCESS
                 ? address_of(pinned)
                 : 0;
    }
    CUdeviceptr memory = 0;
    if (driver.cuMemAlloc_v2(&memory, bytes) != CUDA_SUCCESS) return 0;
    questions_.note_scratch(memory, true);
    return memory;
  }

  void free_scratch(Staging staging, Address address) override {
    questions_.note_scratch(address, false);
    staging == Staging::through_host ? driver.cuMemFreeHost(pointer_to(address))
                                     : driver.cuMemFree_v2(address);
  }

  void expose_scratch(Address address) override { questions_.note_scratch(address, false); }

  Status queue_call(const Stream& stream, void (*function)(void*), void* data) override {
    return driver.cuLaunchHostFunc(handle_of(stream), function, data);
  }

  Handle create_stream() override {
    CUstream stream = nullptr;
    return driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS ? address_of(stream) : 0;
  }

  Handle create_event() override {
    CUevent event = nullptr;
    return driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS ? address_of(event) : 0;
  }

  void destroy_event(Handle event) override { driver.cuEventDestroy_v2(as<CUevent>(event)); }

  Status record(Handle event, const Stream& stream) override {
    return driver.cuEventRecord(as<CUevent>(event), handle_of(stream));
  }
  Status wait(const Stream& stream, Handle event) override {
    return driver.cuStreamWaitEvent(handle_of(stream), as<CUevent>(event), 0);
  }
  bool has_passed(Handle event) override { return driver.cuEventQuery(as<CUevent>(event)) == CUDA_SUCCESS; }

  bool hold_for_graph(const Stream& stream, std::atomic<bool>& held) override {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    CUuserObject object = nullptr;
    const auto let_go = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->store(false); };
    return driver.cuStreamGetCaptureInfo_v2(handle_of(stream), &capture, nullptr, &graph, nullptr, nullptr) ==
               CUDA_SUCCESS &&
           driver.cuUserObjectCreate(&object, &held, let_go, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) ==
               CUDA_SUCCESS &&
           driver.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE) == CUDA_SUCCESS;
  }

  std::vector<Handle> last_captured(const Stream& stream) override {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    size_t count = 0;
    if (driver.cuStreamGetCaptureInfo_v2(handle_of(stream), &capture, nullptr, nullptr, &nodes, &count) !=
        CUDA_SUCCESS)
      return {};
    return handles_of(nodes, count);
  }

  std::vector<Handle> dependencies_of(Handle node) override {
    size_t count = 0;
    driver.cuGraphNodeGetDependencies(as<CUgraphNode>(node), nullptr, &count);
    std::vector<CUgraphNode> nodes(count);
    if (count == 0 ||
        driver.cuGraphNodeGetDependencies(as<CUgraphNode>(node), nodes.data(), &count) != CUDA_SUCCESS)
      return {};
    return handles_of(nodes.data(), count);
  }

 private:
  const Driver& driver;
  CudaQuestions& questions_;
  StridedKernel kernel_{driver};
};

}  // namespace

std::unique_ptr<Actions> make_actions(CudaQuestions& questions) {
  return std::make_unique<CudaActions>(questions);
}

}  // namespace memguard::cuda
