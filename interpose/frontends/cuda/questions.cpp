// What the CUDA driver says of addresses, contexts and status codes.
#include "interpose/frontends/cuda/backend.h"

#include <algorithm>

#include "interpose/frontends/cpu_access/machine.h"
#include "interpose/frontends/cpu_access/watch.h"

namespace memguard::cuda {
namespace {

constexpr auto kRejections = std::to_array<Status>(
    {CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_DEVICE, CUDA_ERROR_ALREADY_MAPPED, CUDA_ERROR_NOT_MAPPED,
     CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, CUDA_ERROR_INVALID_HANDLE, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED,
     CUDA_ERROR_NOT_PERMITTED, CUDA_ERROR_NOT_SUPPORTED});
constexpr auto kGpuFaults =
    std::to_array<std::pair<Status, FaultKind>>({{CUDA_ERROR_ILLEGAL_ADDRESS, FaultKind::bad_address},
                                                 {CUDA_ERROR_INVALID_ADDRESS_SPACE, FaultKind::bad_address},
                                                 {CUDA_ERROR_MISALIGNED_ADDRESS, FaultKind::misaligned},
                                                 {CUDA_ERROR_ASSERT, FaultKind::assertion},
                                                 {CUDA_ERROR_LAUNCH_FAILED, FaultKind::trap},
                                                 {CUDA_ERROR_LAUNCH_TIMEOUT, FaultKind::timeout},
                                                 {CUDA_ERROR_ILLEGAL_INSTRUCTION, FaultKind::bad_code},
                                                 {CUDA_ERROR_INVALID_PC, FaultKind::bad_code},
                                                 {CUDA_ERROR_HARDWARE_STACK_ERROR, FaultKind::bad_code}});

std::optional<bool> is_not_ready(CUresult answer) {
  if (answer != CUDA_SUCCESS && answer != CUDA_ERROR_NOT_READY) return std::nullopt;
  return answer == CUDA_ERROR_NOT_READY;
}

}  // namespace

constinit Library g_library{"libcuda.so", CUDA_ERROR_NOT_INITIALIZED,
                            [](Runtime& runtime) -> Backend& { return Cuda::of(runtime).backend; }};

Cuda::Cuda(Runtime&)
    : backend{{.vendor = Vendor::cuda,
               .span_rule = SpanRule::mapped_from_base,
               .batches_need_own_stream = true,
               .has_marks = true,
               .launches_block = is_switched_on("CUDA_LAUNCH_BLOCKING"),
               .copies_ignore_page_rights = cpu_access::kCanComplete},
              {kRejections, kGpuFaults, CUDA_ERROR_DEINITIALIZED},
              questions,
              *actions,
              cpu_access::watch} {}

Handle CudaQuestions::current_context() {
  CUcontext context = nullptr;
  driver.cuCtxGetCurrent(&context);
  return address_of(context);
}

Handle CudaQuestions::context_of(const Stream& stream) {
  CUcontext context = nullptr;
  driver.cuStreamGetCtx(handle_of(stream), &context);
  return address_of(context);
}

int CudaQuestions::current_device() const {
  CUdevice device = kNoDevice;
  return driver.cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : kNoDevice;
}

int CudaQuestions::device_count() {
  int count = device_count_.load(std::memory_order_relaxed);
  if (count == 0 && driver.cuDeviceGetCount(&count) == CUDA_SUCCESS)
    device_count_.store(count, std::memory_order_relaxed);
  return count;
}

Handle CudaQuestions::primary_context(int device) {
  unsigned flags = 0;
  int active = 0;
  CUcontext context = nullptr;
  if (driver.cuDevicePrimaryCtxGetState(device, &flags, &active) != CUDA_SUCCESS || active == 0) return 0;
  if (driver.cuDevicePrimaryCtxRetain(&context, device) == CUDA_SUCCESS)
    driver.cuDevicePrimaryCtxRelease_v2(device);
  return address_of(context);
}

Handle CudaQuestions::owner_of(Handle context) {
  if (!any_green_.load(std::memory_order_relaxed)) return context;
  const std::lock_guard lock(green_mutex_);
  const auto found = owners_.find(context);
  return found != owners_.end() ? found->second : context;
}

void CudaQuestions::set_owner(Handle green, Handle owner) {
  const std::lock_guard lock(green_mutex_);
  owners_.erase(green);
  if (owner != 0) owners_.emplace(green, owner);
  any_green_ = !owners_.empty();
}

std::vector<Handle> CudaQuestions::green_contexts_of(Handle owner) {
  const std::lock_guard lock(green_mutex_);
  std::vector<Handle> found;
  for (const auto& [green, its_owner] : owners_) {
    if (its_owner == owner) found.push_back(green);
  }
  return found;
}

bool CudaQuestions::always_synchronizes(Address address) {
  constexpr unsigned kContextFlag = 0x80;  // CU_CTX_SYNC_MEMOPS, from CUDA 12.1 on
  unsigned flags = 0;
  unsigned marked = 0;
  CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
  void* answer = &marked;
  driver.cuCtxGetFlags(&flags);
  driver.cuPointerGetAttributes(1, &asked, &answer, address);
  return marked != 0 || (flags & kContextFlag) != 0;
}

bool CudaQuestions::is_capturing(const Stream& stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver.cuStreamIsCapturing(handle_of(stream), &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

std::optional<bool> CudaQuestions::is_busy(const Stream& stream) {
  return is_not_ready(driver.cuStreamQuery(handle_of(stream)));
}

// In any other mode the question would spoil a capture.
std::optional<bool> CudaQuestions::is_ahead(Handle event) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (driver.cuThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS) return std::nullopt;
  const CUresult answer = driver.cuEventQuery(static_cast<CUevent>(pointer_to(event)));
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  return is_not_ready(answer);
}

uint64_t CudaQuestions::number_of(Address address) const {
  CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_BUFFER_ID;
  uint64_t number = 0;
  void* answer = &number;
  driver.cuPointerGetAttributes(1, &asked, &answer, address);
  return number;
}

void CudaQuestions::note_scratch(Address base, bool is_live) {
  const uint64_t number = is_live ? number_of(base) : 0;
  const std::lock_guard lock(scratch_mutex_);
  number != 0 ? scratch_[base] = number : scratch_.erase(base);
}

bool CudaQuestions::is_scratch(Address base) {
  std::unique_lock lock(scratch_mutex_);
  const auto known = scratch_.find(base);
  if (known == scratch_.end()) return false;
  const uint64_t number = known->second;
  lock.unlock();
  return number == number_of(base);
}

Located CudaQuestions::locate(Address address) {
  const Unlogged unlogged;
  CUdeviceptr base = 0;
  size_t size = 0;
  const CUresult found = driver.cuMemGetAddressRange_v2(&base, &size, address);
  if (found != CUDA_SUCCESS && found != CUDA_ERROR_NOT_FOUND && found != CUDA_ERROR_INVALID_VALUE) return {};
  if (found == CUDA_SUCCESS && is_scratch(base)) return {Located::Answer::absent};

  unsigned type = 0;
  unsigned managed = 0;
  int device = kNoDevice;
  CUdeviceptr range_start = 0;
  size_t range_size = 0;
  std::array asked = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                      CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, asked.size()> answers = {&type, &managed, &device, &range_start, &range_size};
  driver.cuPointerGetAttributes(asked.size(), asked.data(), answers.data(), address);
  const Place::What what = managed != 0                 ? Place::What::managed
                           : type == CU_MEMORYTYPE_HOST ? Place::What::pinned
                                                        : Place::What::device;

  // cuMemGetAddressRange knows device addresses only, and host memory may have another one on the device.
  Range range = Range::of(base, size);
  if ((found != CUDA_SUCCESS || !range.contains(address)) && what != Place::What::device)
    range = Range::of(range_start, range_size);
  if (range.contains(address)) return {Located::Answer::present, range, what, std::max(device, kNoDevice)};
  // It also denies a mapping to which the current device has no right, which does have a memory type.
  return {found == CUDA_SUCCESS || type != 0 ? Located::Answer::cannot_tell : Located::Answer::absent};
}

std::optional<bool> CudaQuestions::any_device_may(Access access, Address address) {
  const unsigned long long wanted =
      access == Access::write ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
  std::optional<bool> answer;
  for (int device = 0; device < device_count() && answer != true; ++device) {
    const CUmemLocation location{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    unsigned long long rights = 0;
    if (driver.cuMemGetAccess(&rights, &location, address) == CUDA_SUCCESS)
      answer = (rights & wanted) == wanted;
  }
  return answer;
}

std::optional<Room> CudaQuestions::room() {
  Room found;
  return driver.cuMemGetInfo_v2(&found.free, &found.total) == CUDA_SUCCESS ? std::optional(found)
                                                                           : std::nullopt;
}

std::optional<Uuid> CudaQuestions::uuid(int device) {
  Uuid found{};
  return driver.cuDeviceGetUuid_v2(reinterpret_cast<CUuuid*>(&found), device) == CUDA_SUCCESS
             ? std::optional(found)
             : std::nullopt;
}

int CudaQuestions::device_of(const Stream& stream) {
  CUcontext context = nullptr;
  if (device_count() == 1) return 0;
  if (driver.cuStreamGetCtx(handle_of(stream), &context) != CUDA_SUCCESS ||
      driver.cuCtxPushCurrent_v2(context) != CUDA_SUCCESS)
    return current_device();
  const int device = current_device();
  driver.cuCtxPopCurrent_v2(&context);
  return device;
}

Size CudaQuestions::granule(int device) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
  size_t size = 0;
  driver.cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return size;
}

std::string CudaQuestions::status_name(Status status) {
  const char* name = nullptr;
  driver.cuGetErrorName(static_cast<CUresult>(status), &name);
  return name != nullptr ? name : "unknown";
}

}  // namespace memguard::cuda
