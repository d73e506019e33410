// What the HIP runtime knows of an address, and what it would do with a call.
#include "interpose/frontends/cpu_access/watch.h"
#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {
namespace {

using Answer = Located::Answer;

constexpr auto kRejections =
    std::to_array<Status>({kInvalidValue, kInvalidPitch, kInvalidDevicePointer, kNotRegistered});
constexpr auto kGpuFaults =
    std::to_array<std::pair<Status, FaultKind>>({{kIllegalAddress, FaultKind::bad_address},
                                                 {kLaunchFailure, FaultKind::trap},
                                                 {kAssert, FaultKind::assertion},
                                                 {kLaunchTimeOut, FaultKind::timeout}});

Answer answer_for_failure(Error error) {
  return error == kInvalidValue || error == kNotFound || error == kInvalidDevicePointer ? Answer::absent
                                                                                        : Answer::cannot_tell;
}

// A registration has two addresses, the host's and the devices', and hipMemGetAddressRange gives the base of
// neither.
std::optional<Address> registration_base(Address address, const PointerAttributes& attributes) {
  void* host_base = nullptr;
  if (real::hipPointerGetAttribute(&host_base, kAttributeRangeStart, pointer_to(address)) != kSuccess)
    return std::nullopt;
  const Size offset = address_of(attributes.host_pointer) - address_of(host_base);
  return attributes.host_pointer != nullptr && offset < address ? std::optional(address - offset)
                                                                : std::nullopt;
}

std::optional<bool> is_not_ready(Error answer) {
  return answer == kSuccess || answer == kNotReady ? std::optional(answer == kNotReady) : std::nullopt;
}

bool has_right(const Place& place, Side side, int device) {
  return !place.record || place.record->access(mask_of(device)) >= access_of(side);
}

}  // namespace

int current_device() {
  int device = kNoDevice;
  return real::hipGetDevice(&device) == kSuccess ? device : kNoDevice;
}

Hip::Hip(Runtime&)
    : backend{{.vendor = Vendor::hip,
               .span_rule = SpanRule::one_mapping,
               .predicts = true,
               .waits_readily = true,
               .launches_block = is_switched_on("HIP_LAUNCH_BLOCKING")},
              {kRejections, kGpuFaults, kDeinitialized},
              questions,
              *actions,
              cpu_access::watch} {}

HipQuestions::HipQuestions() {
  int count = 0;
  if (real::hipGetDeviceCount(&count) != kSuccess) return;
  cut_off_.resize(count);
  for (int device = 0; device < count; ++device) {
    for (int peer = 0; peer < count; ++peer) {
      int has_path = 1;
      if (peer == device || real::hipDeviceCanAccessPeer(&has_path, device, peer) != kSuccess ||
          has_path != 0)
        continue;
      cut_off_[device] |= mask_of(peer);
      all_connected_ = false;
    }
  }
}

Located HipQuestions::locate(Address address) {
  Located located{.what = Place::What::device};
  PointerAttributes attributes{};
  if (layouts_are_known()) {
    const MemoryTypes types = MemoryTypes::of(version());
    if (const Error error = real::hipPointerGetAttributes(&attributes, pointer_to(address)))
      return {answer_for_failure(error)};
    if (attributes.memory_type == types.unregistered) return {Answer::absent};
    if (attributes.is_managed != 0 || attributes.memory_type == types.managed) {
      located.what = Place::What::managed;
    } else if (attributes.memory_type == types.host) {
      located.what = Place::What::pinned;
    } else {
      located.device = attributes.device;
    }
  }
  void* base = nullptr;
  size_t size = 0;
  if (const Error error = real::hipMemGetAddressRange(&base, &size, pointer_to(address)))
    return {answer_for_failure(error)};
  // For memory that only HSA knows, the runtime gives one range that stands for all addresses.
  if (base != nullptr && address_of(base) < kNullPageEnd) {
    located.answer = Answer::present;
    return located;
  }
  located.range = Range::of(
      base != nullptr ? address_of(base) : registration_base(address, attributes).value_or(0), size);
  located.answer = located.range.contains(address) ? Answer::present : Answer::cannot_tell;
  return located;
}

std::optional<bool> HipQuestions::any_device_may(Access access, Address address) {
  if (!layouts_are_known() || cut_off_.empty()) return std::nullopt;
  const unsigned long long wanted =
      access == Access::write ? AccessRequest::kReadWrite : AccessRequest::kRead;
  for (int device = 0; device < static_cast<int>(cut_off_.size()); ++device) {
    unsigned long long flags = 0;
    const Location location{Location::kDevice, device};
    if (real::hipMemGetAccess(&flags, &location, pointer_to(address)) != kSuccess) return std::nullopt;
    if ((flags & wanted) == wanted) return true;
  }
  return false;
}

std::optional<Room> HipQuestions::room() {
  Room found;
  return real::hipMemGetInfo(&found.free, &found.total) == kSuccess ? std::optional(found) : std::nullopt;
}

std::optional<Uuid> HipQuestions::uuid(int device) {
  Uuid found{};
  return real::hipDeviceGetUuid(&found, device) == kSuccess ? std::optional(found) : std::nullopt;
}

int HipQuestions::device_of(const Stream& stream) {
  // ROCm 6.3 crashes if it is asked about the default streams by their handles.
  if (stream.handle <= kPerThreadStream) return current_device();
  return std::max(real::hipGetStreamDeviceId(handle_of(stream)), kNoDevice);
}

// In some releases these two break a capture, whatever the thread's mode.
std::optional<bool> HipQuestions::is_busy(const Stream& stream) {
  return any_capture_is_open() ? std::nullopt : is_not_ready(real::hipStreamQuery(handle_of(stream)));
}

std::optional<bool> HipQuestions::is_ahead(Handle event) {
  return any_capture_is_open() ? std::nullopt
                               : is_not_ready(real::hipEventQuery(static_cast<Event>(pointer_to(event))));
}

DeviceMask HipQuestions::cut_off_from(int device) const {
  return device >= 0 && device < static_cast<int>(cut_off_.size()) ? cut_off_[device] : 0;
}

DeviceMask HipQuestions::out_of_reach(const Transfer& transfer) {
  return !all_connected_ && needs_own_reach(transfer) ? cut_off_from(device_of(transfer.stream)) : 0;
}

// Not shielded(), which costs too much for every fill. Only making the backend can throw.
bool may_be_out_of_reach(ThreadState& thread, const Transfer& transfer) {
  try {
    return Hip::of(*thread.runtime).questions.names_foreign_memory(thread, transfer);
  } catch (const std::exception& trouble) {
    thread.runtime->give_up(trouble);
    return false;
  }
}

bool HipQuestions::names_foreign_memory(ThreadState& thread, const Transfer& transfer) {
  if (cut_off_.size() < 2) return false;
  for (const Side side : kSides) {
    if (!transfer.addresses(side) || !thread.table->may_hold(transfer[side].base)) continue;
    const uint32_t flags = thread.ranges.flags_of(*thread.table, Range::of(transfer[side].base, 1));
    // Where there is a path the runtime grants itself access, but not to mappings.
    if (flag::device(flags) == kNoDevice || (all_connected_ && (flags & flag::kMapping) == 0)) continue;
    if (flag::device(flags) != device_of(transfer.stream)) return true;
  }
  return false;
}

bool HipQuestions::peer_copy_would_fail(const Transfer& transfer, const Places& places) {
  const auto can_do_it = [&](int device) {
    return has_right(places.source, Side::source, device) &&
           has_right(places.destination, Side::destination, device);
  };
  if (needs_own_reach(transfer)) return !can_do_it(device_of(transfer.stream));
  if (!can_do_it(places.source.device) && !can_do_it(places.destination.device)) return true;
  const bool has_path = (cut_off_from(places.source.device) & mask_of(places.destination.device)) == 0;
  return !has_path && version().number != 0 && !version().at_least(4, 2);
}

// Whatever the runtime rejects cleanly is left for it to reject, since some releases and machines accept
// more.
bool HipQuestions::would_fail(const Transfer& transfer, const Places& places, const Verdict& verdict) {
  switch (verdict.rule) {
    case Rule::peer_unreachable:
      return verdict.cause == Cause::out_of_reach || peer_copy_would_fail(transfer, places);
    case Rule::no_access:
      return needs_own_reach(transfer);
    case Rule::sparse_span:
    case Rule::split_registration:
      // A capture takes such a copy unchecked, and the graph crashes at its launch.
      return verdict.weight != Verdict::Weight::last_resort && !transfer.is_fill() &&
             needs_own_reach(transfer) && capture_of(transfer.stream);
    default:
      return false;
  }
}

std::string HipQuestions::status_name(Status status) {
  const char* name = real::hipGetErrorName(status);
  return name != nullptr ? name : "a HIP error";
}

}  // namespace memguard::hip
