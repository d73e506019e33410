// The real calls with which a plan is carried out.
#include <pthread.h>

#include <climits>
#include <vector>

#include "analysis/core/geometry.h"
#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {
namespace {

// The engine never nests contexts deeper than a lane within a visit.
constinit thread_local std::array<int, 4> t_saved_devices{};
constinit thread_local size_t t_saved_count = 0;
constinit thread_local bool t_visit_is_captured = false;

Event event_of(Handle event) { return reinterpret_cast<Event>(event); }

// The visit saved the device of the program, and the lane then saved the device of the stream.
bool in_lane() { return t_saved_count > 1; }
bool in_lane_of_another_device() { return in_lane() && t_saved_devices[1] != current_device(); }

// A linear copy leaves its direction to the runtime. The others name it, because ROCm 5.7 counts an offset
// into pinned memory twice when it infers theirs.
bool is_on_host(const Endpoint& side) { return side.claim == Claim::host || side.claim == Claim::unified; }
CopyKind kind_of(const Transfer& copy) {
  if (is_on_host(copy.source)) return is_on_host(copy.destination) ? kHostToHost : kHostToDevice;
  return is_on_host(copy.destination) ? kDeviceToHost : kDeviceToDevice;
}

// Calls `send` with each box of the size `part` that makes up the transfer.
template <class Send>
Error in_parts(const Transfer& transfer, Extent part, Send send) {
  for (Size z = 0; z < transfer.extent.depth; z += part.depth) {
    for (Size y = 0; y < transfer.extent.height; y += part.height) {
      if (const Error error = send(part_of(transfer, {0, y, z}, part))) return error;
    }
  }
  return kSuccess;
}

Error queue_fill(const Transfer& fill) {
  void* target = pointer_to(fill.destination.base);
  const Extent& extent = fill.extent;
  const int value = static_cast<int>(fill.fill.value);
  const StreamHandle stream = handle_of(fill.stream);
  if (extent.depth > 1) return in_parts(fill, {extent.width, extent.height}, queue_fill);
  if (extent.height > 1) {
    // Under capture the runtime wants room for the padding after the last row too, so that row goes by
    // itself.
    const Size rows = extent.height - (capture_of(fill.stream) ? 1 : 0);
    const Error error =
        real::hipMemset2DAsync(target, fill.destination.pitch, value, extent.width, rows, stream);
    return error != kSuccess || rows == extent.height ? error
                                                      : queue_fill(part_of(fill, {0, rows}, {extent.width}));
  }
  if (fill.fill.element == 4) return real::hipMemsetD32Async(target, value, extent.width / 4, stream);
  if (fill.fill.element == 2) return real::hipMemsetD16Async(target, value, extent.width / 2, stream);
  return real::hipMemsetAsync(target, value, extent.width, stream);
}

template <class Count>
Error queue_array_box(const Transfer& copy) {
  const MemoryTypes types = MemoryTypes::of(version());
  const auto count = [](Size value) { return static_cast<Count>(value); };
  const auto end = [&](const Endpoint& side) -> typename DriverCopy3DOf<Count>::End {
    if (side.addressed())
      return {.memory_type = is_on_host(side) ? types.host : types.device,
              .host = pointer_to(side.base),
              .device = pointer_to(side.base),
              .pitch = count(side.pitch),
              .height = count(side.slice_rows)};
    return {count(side.offset.x),
            count(side.offset.y),
            count(side.offset.z),
            0,
            types.array,
            nullptr,
            nullptr,
            reinterpret_cast<Array>(side.base)};
  };
  const DriverCopy3DOf<Count> call{end(copy.source), end(copy.destination), count(copy.extent.width),
                                   count(copy.extent.height), count(copy.extent.depth)};
  return real::hipDrvMemcpy3DAsync(&call, handle_of(copy.stream));
}

Error queue_array_copy(const Transfer& copy) {
  const Side array_side = copy.source.addressed() ? Side::destination : Side::source;
  const auto array = reinterpret_cast<Array>(copy[array_side].base);
  const Offset& at = copy[array_side].offset;
  if (copy.extent.depth > 1 || at.z != 0)
    return version().at_least(6) ? queue_array_box<size_t>(copy) : queue_array_box<unsigned>(copy);

  void* memory = pointer_to(copy[other(array_side)].base);
  const auto [width, height, depth] = copy.extent;
  const Size pitch = std::max(copy[other(array_side)].pitch, width);
  const StreamHandle stream = handle_of(copy.stream);
  return array_side == Side::destination
             ? real::hipMemcpy2DToArrayAsync(array, at.x, at.y, memory, pitch, width, height, kind_of(copy),
                                             stream)
             : real::hipMemcpy2DFromArrayAsync(memory, pitch, array, at.x, at.y, width, height, kind_of(copy),
                                               stream);
}

Error queue_copy(const Transfer& copy) {
  const Endpoint& to = copy.destination;
  const Endpoint& from = copy.source;
  const Extent& extent = copy.extent;
  const StreamHandle stream = handle_of(copy.stream);
  if (!to.addressed() || !from.addressed()) return queue_array_copy(copy);
  if (extent.linear())
    return real::hipMemcpyAsync(pointer_to(to.base), pointer_to(from.base), extent.width, kInferred, stream);
  if (extent.depth == 1) {
    return real::hipMemcpy2DAsync(pointer_to(to.base), to.pitch, pointer_to(from.base), from.pitch,
                                  extent.width, extent.height, kind_of(copy), stream);
  }
  // The 3D call takes no pitch of 2 GiB.
  if (std::max(to.pitch, from.pitch) >= INT_MAX)
    return in_parts(copy, {extent.width, extent.height}, queue_copy);
  const auto end = [](const Endpoint& side) {
    return Copy3D::End{.memory = {pointer_to(side.base), side.pitch, 0, side.slice_rows}};
  };
  const Copy3D call{end(from), end(to), {extent.width, extent.height, extent.depth}, kind_of(copy)};
  return real::hipMemcpy3DAsync(&call, stream);
}

// ROCm 6.3 gives a linear copy between pinned memory and any mapping to device 0, which may lack the right. A
// 2D copy stays on its stream's device, but within one mapping.
Error queue_as_single_rows(const Transfer& copy) {
  const Side side = copy.source.claim == Claim::device ? Side::source : Side::destination;
  for (Size x = 0, width = 0; x < copy.extent.width; x += width) {
    const Address at = copy[side].base + x;
    const Table::Entry entry = t_thread->table->sight(at).entry;
    const Transfer rest = part_of(copy, {x}, {copy.extent.width - x});
    if ((entry.flags & flag::kMapping) == 0 || !entry.range.contains(at)) return queue_copy(rest);
    width = std::min(rest.extent.width, entry.range.end - at);
    const Error error =
        real::hipMemcpy2DAsync(pointer_to(rest.destination.base), width, pointer_to(rest.source.base), width,
                               width, 1, kind_of(copy), handle_of(copy.stream));
    if (error != kSuccess) return error;
  }
  return kSuccess;
}

// Destroying a stream waits for its work, so handles are good enough. But each thread's own has the same one.
uint64_t identity_of(const Stream& stream) {
  const Address handle = address_of(handle_of(stream));
  return handle == kPerThreadStream ? pthread_self() : std::max<Address>(handle, kLegacyStream);
}

class HipActions final : public Actions {
 public:
  explicit HipActions(HipQuestions& questions) : questions_(questions) {}

  void between_calls(FunctionRef<void()> work) override { keep_last_error(work); }

  Status refuse(const Verdict& verdict) override {
    disturb_last_error();
    return verdict.rule == Rule::bad_pitch ? kInvalidPitch : kInvalidValue;
  }

  Status issue(const Transfer& transfer) override {
    Status status = 0;
    if (transfer.is_fill()) {
      const DeviceMask unreachable = questions_.out_of_reach(transfer);
      const int owner = unreachable != 0 ? questions_.locate(transfer.destination.base).device : kNoDevice;
      const bool foreign = owner != kNoDevice && (unreachable & mask_of(owner)) != 0;
      status = foreign ? fill_by_detour(transfer, questions_.device_of(transfer.stream), owner)
                       : queue_fill(transfer);
    } else if (in_lane_of_another_device() && !transfer.extent.linear() && capture_of(transfer.stream)) {
      // A graph runs its 2D nodes on the device that it is launched on, whichever stream they were captured
      // from.
      status = in_parts(transfer, {transfer.extent.width}, queue_copy);
    } else if (in_lane() && transfer.extent.linear() && !capture_of(transfer.stream)) {
      status = queue_as_single_rows(transfer);
    } else {
      status = queue_copy(transfer);
    }
    return status == 0 && transfer.stream.blocking ? synchronize(transfer.stream) : status;
  }

  std::optional<Visit> enter(const Stream& stream) override {
    Visit visit{context_of(questions_.device_of(stream)), capture_of(stream), kCaptureModeRelaxed};
    if (visit.context == 0 || push_context(visit.context) != 0) return std::nullopt;
    visit.stream = identity_of(stream);
    t_visit_is_captured = visit.capture.has_value();
    real::hipThreadExchangeStreamCaptureMode(&visit.saved_mode);
    return visit;
  }

  void leave(const Visit& visit) override {
    int mode = visit.saved_mode;
    real::hipThreadExchangeStreamCaptureMode(&mode);
    pop_context();
  }

  Handle context_for(const Place& place) override {
    return context_of(place.what == Place::What::device && place.device != kNoDevice ? place.device
                                                                                     : current_device());
  }

  Status push_context(Handle context) override {
    const int before = current_device();
    const Error error = real::hipSetDevice(static_cast<int>(context) - 1);
    if (error == kSuccess) t_saved_devices.at(t_saved_count++) = before;
    return error;
  }

  void pop_context() override { real::hipSetDevice(t_saved_devices.at(--t_saved_count)); }

  Address allocate_scratch(Staging staging, Size bytes) override {
    void* memory = nullptr;
    const Error error = staging == Staging::through_host ? real::hipHostMalloc(&memory, bytes, kHostPortable)
                                                         : real::hipMalloc(&memory, bytes);
    return error == kSuccess ? address_of(memory) : 0;
  }

  void free_scratch(Staging staging, Address address) override {
    staging == Staging::through_host ? real::hipHostFree(pointer_to(address))
                                     : real::hipFree(pointer_to(address));
  }

  Status queue_call(const Stream& stream, void (*function)(void*), void* data) override {
    return real::hipLaunchHostFunc(handle_of(stream), function, data);
  }

  Handle create_stream() override {
    StreamHandle stream = nullptr;
    return real::hipStreamCreateWithFlags(&stream, kStreamNonBlocking) == kSuccess ? address_of(stream) : 0;
  }

  void destroy_event(Handle event) override { real::hipEventDestroy(static_cast<Event>(pointer_to(event))); }

  Handle create_event() override {
    Event event = nullptr;
    return real::hipEventCreateWithFlags(&event, kEventWithoutTiming) == kSuccess ? address_of(event) : 0;
  }

  Status record(Handle event, const Stream& stream) override {
    return real::hipEventRecord(event_of(event), handle_of(stream));
  }

  Status wait(const Stream& stream, Handle event) override {
    return real::hipStreamWaitEvent(handle_of(stream), event_of(event), 0);
  }

  // Asking about an event breaks any capture that its stream has begun since.
  bool has_passed(Handle event) override {
    return !t_visit_is_captured && !any_capture_is_open() && real::hipEventQuery(event_of(event)) == kSuccess;
  }

  Status synchronize(const Stream& stream) override { return real::hipStreamSynchronize(handle_of(stream)); }

  Status synchronize_context() override {
    return any_capture_is_open() ? kNotInCapture : real::hipDeviceSynchronize();
  }

  bool hold_for_graph(const Stream& stream, std::atomic<bool>& held) override {
    if (const std::optional<uint64_t> capture = capture_of(stream)) hold_for_capture(*capture, held);
    return true;
  }
  bool graphs_end_early() override { return true; }

  std::vector<Handle> last_captured(const Stream& stream) override {
    int status = 0;
    unsigned long long id = 0;
    Graph graph = nullptr;
    void* const* nodes = nullptr;
    size_t count = 0;
    if (real::hipStreamGetCaptureInfo_v2(handle_of(stream), &status, &id, &graph, &nodes, &count) != kSuccess)
      return {};
    return handles_of(nodes, count);
  }

  std::vector<Handle> dependencies_of(Handle node) override {
    size_t count = 0;
    real::hipGraphNodeGetDependencies(pointer_to(node), nullptr, &count);
    std::vector<void*> nodes(count);
    if (count == 0 || real::hipGraphNodeGetDependencies(pointer_to(node), nodes.data(), &count) != kSuccess)
      return {};
    return handles_of(nodes.data(), count);
  }

  void forget_context(Handle context) override {
    const std::lock_guard lock(detours_mutex_);
    std::erase_if(detours_, [&](const Detour& detour) {
      return context_of(detour.worker) == context || context_of(detour.owner) == context;
    });
  }

 private:
  // Lets one device do a fill in the order of another's stream.
  struct Detour {
    int worker;           // the stream's device
    int owner;            // the memory's
    uint64_t stream = 0;  // that used it last
    Stream lane;
    Handle started = 0;
    Handle finished = 0;
  };

  // One that is busy for another stream would tie the two together.
  Detour& free_detour(int worker, int owner, uint64_t stream) {
    for (Detour& detour : detours_) {
      if (detour.worker == worker && detour.owner == owner &&
          (detour.stream == stream || detour.finished == 0 || has_passed(detour.finished)))
        return detour;
    }
    return detours_.emplace_back(Detour{worker, owner});
  }

  Status fill_by_detour(const Transfer& fill, int worker, int owner) {
    // A graph would bring the fill back to the device that cannot do it.
    if (capture_of(fill.stream)) return kNotSupported;
    const std::lock_guard lock(detours_mutex_);
    Detour& detour = free_detour(worker, owner, identity_of(fill.stream));
    detour.stream = identity_of(fill.stream);
    if (detour.started == 0) detour.started = create_event();
    Status status = record(detour.started, fill.stream);
    if (status != 0 || (status = push_context(context_of(owner))) != 0) return status;

    if (detour.lane.handle == 0) detour.lane = {create_stream(), false};
    if (detour.finished == 0) detour.finished = create_event();
    Transfer moved = fill;
    moved.stream = detour.lane;
    status = detour.lane.handle != 0 ? wait(detour.lane, detour.started) : kOutOfMemory;
    if (status == 0) status = queue_fill(moved);
    if (status == 0) status = record(detour.finished, detour.lane);
    pop_context();
    return status == 0 ? wait(fill.stream, detour.finished) : status;
  }

  HipQuestions& questions_;
  std::mutex detours_mutex_;
  std::vector<Detour> detours_;
};

}  // namespace

// Unlike CUDA's, the _spt calls take the legacy stream's own handle for the thread's stream too.
StreamHandle handle_of(const Stream& stream) {
  return reinterpret_cast<StreamHandle>(stream.handle <= kLegacyStream && stream.per_thread ? kPerThreadStream
                                                                                            : stream.handle);
}

std::optional<uint64_t> capture_of(const Stream& stream) {
  // The legacy stream is never captured, and asking about it while another stream is counts as an error.
  if (address_of(handle_of(stream)) <= kLegacyStream) return std::nullopt;
  int status = 0;
  unsigned long long id = 0;
  const bool active =
      real::hipStreamGetCaptureInfo(handle_of(stream), &status, &id) == kSuccess && status == kCaptureActive;
  return active ? std::optional<uint64_t>(id) : std::nullopt;
}

std::unique_ptr<Actions> make_actions(HipQuestions& questions) {
  return std::make_unique<HipActions>(questions);
}

}  // namespace memguard::hip
