// Holds memguard's idea of HIP against the ROCm 5.2 headers. It is checked by compiling it.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>

#include <type_traits>
#include <utility>

#include "tests/frontends/hip/more_abi.h"

namespace memguard::hip {
namespace {

// Layouts that changed later. These figures are from the headers in AMD's published source of ROCm 6 and 7.
static_assert(sizeof(DriverCopy3D) == 184 && offsetof(DriverCopy3D, destination) == 80 &&
              offsetof(DriverCopy3D, width) == 160);
static_assert(offsetof(HandleProperties, type) == 0 && offsetof(HandleProperties, location) == 8);
static_assert(sizeof(PeerCopy3D) == 168 && offsetof(PeerCopy3D, destination) == 72 &&
              offsetof(PeerCopy3D, extent) == 144);
static_assert(sizeof(BatchAttributes) == 24 && offsetof(BatchAttributes, flags) == 20);
static_assert(sizeof(BatchCopy3D) == 112 && offsetof(BatchCopy3D, destination) == 40 &&
              offsetof(BatchCopy3D, order) == 104);

constexpr Version kHeaders{HIP_VERSION};
static_assert(kHeaders.major() == HIP_VERSION_MAJOR && kHeaders.minor() == HIP_VERSION_MINOR);

constexpr MemoryTypes kTypes = MemoryTypes::of(kHeaders);
static_assert(kTypes.host == hipMemoryTypeHost && kTypes.device == hipMemoryTypeDevice &&
              kTypes.array == hipMemoryTypeArray && kTypes.unified == hipMemoryTypeUnified);

#define SAME_VALUE(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs))
SAME_VALUE(kInvalidValue, hipErrorInvalidValue);
SAME_VALUE(kOutOfMemory, hipErrorOutOfMemory);
SAME_VALUE(kInvalidPitch, hipErrorInvalidPitchValue);
SAME_VALUE(kInvalidDevice, hipErrorInvalidDevice);
SAME_VALUE(kNotFound, hipErrorNotFound);
SAME_VALUE(kDeinitialized, hipErrorDeinitialized);
SAME_VALUE(kIllegalAddress, hipErrorIllegalAddress);
SAME_VALUE(kLaunchTimeOut, hipErrorLaunchTimeOut);
SAME_VALUE(kAssert, hipErrorAssert);
SAME_VALUE(kLaunchFailure, hipErrorLaunchFailure);
SAME_VALUE(kInvalidDevicePointer, hipErrorInvalidDevicePointer);
SAME_VALUE(kAttributeRangeStart, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME_VALUE(kNotReady, hipErrorNotReady);
SAME_VALUE(kNotRegistered, hipErrorHostMemoryNotRegistered);
SAME_VALUE(kNotSupported, hipErrorNotSupported);
SAME_VALUE(kHostToHost, hipMemcpyHostToHost);
SAME_VALUE(kHostToDevice, hipMemcpyHostToDevice);
SAME_VALUE(kDeviceToHost, hipMemcpyDeviceToHost);
SAME_VALUE(kDeviceToDevice, hipMemcpyDeviceToDevice);
SAME_VALUE(kInferred, hipMemcpyDefault);
SAME_VALUE(kStreamNonBlocking, hipStreamNonBlocking);
SAME_VALUE(kEventWithoutTiming, hipEventDisableTiming);
SAME_VALUE(kHostPortable, hipHostMallocPortable);
SAME_VALUE(kCaptureActive, hipStreamCaptureStatusActive);
SAME_VALUE(kCaptureModeRelaxed, hipStreamCaptureModeRelaxed);
SAME_VALUE(Location::kDevice, hipMemLocationTypeDevice);
SAME_VALUE(AccessRequest::kRead, hipMemAccessFlagsProtRead);
SAME_VALUE(AccessRequest::kReadWrite, hipMemAccessFlagsProtReadWrite);
SAME_VALUE(HandleProperties::kPinned, hipMemAllocationTypePinned);
SAME_VALUE(sizeof(IpcHandle), sizeof(hipIpcMemHandle_t));
SAME_VALUE(sizeof(ChannelFormat), sizeof(hipChannelFormatDesc));

// NOLINTBEGIN(bugprone-sizeof-expression): the sizes of pointers are meant

// Compares a field of the structures that are called Ours and Theirs where it is used.
#define FIELD(ours, theirs)                                         \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(std::declval<Ours>().ours) == sizeof(std::declval<Theirs>().theirs))

template <class OurType, class TheirType>
struct Pair {
  using Ours = OurType;
  using Theirs = TheirType;
  static_assert(sizeof(Ours) == sizeof(Theirs));
};

struct Check2D : Pair<Copy2D, hip_Memcpy2D> {
  FIELD(source.x, srcXInBytes);
  FIELD(source.y, srcY);
  FIELD(source.memory_type, srcMemoryType);
  FIELD(source.host, srcHost);
  FIELD(source.device, srcDevice);
  FIELD(source.array, srcArray);
  FIELD(source.pitch, srcPitch);
  FIELD(destination.x, dstXInBytes);
  FIELD(destination.pitch, dstPitch);
  FIELD(width, WidthInBytes);
  FIELD(height, Height);
};

struct CheckDriver3D
    : Pair<std::conditional_t<kHeaders.at_least(6), DriverCopy3D, DriverCopy3DRocm5>, HIP_MEMCPY3D> {
  FIELD(source.x, srcXInBytes);
  FIELD(source.y, srcY);
  FIELD(source.z, srcZ);
  FIELD(source.level, srcLOD);
  FIELD(source.memory_type, srcMemoryType);
  FIELD(source.host, srcHost);
  FIELD(source.device, srcDevice);
  FIELD(source.array, srcArray);
  FIELD(source.pitch, srcPitch);
  FIELD(source.height, srcHeight);
  FIELD(destination.x, dstXInBytes);
  FIELD(destination.height, dstHeight);
  FIELD(width, WidthInBytes);
  FIELD(height, Height);
  FIELD(depth, Depth);
};

struct Check3D : Pair<Copy3D, hipMemcpy3DParms> {
  FIELD(source.array, srcArray);
  FIELD(source.position.x, srcPos.x);
  FIELD(source.position.z, srcPos.z);
  FIELD(source.memory.pointer, srcPtr.ptr);
  FIELD(source.memory.pitch, srcPtr.pitch);
  FIELD(source.memory.width, srcPtr.xsize);
  FIELD(source.memory.height, srcPtr.ysize);
  FIELD(destination.array, dstArray);
  FIELD(extent.width, extent.width);
  FIELD(extent.depth, extent.depth);
  FIELD(kind, kind);
};

struct CheckHandle
    : Pair<std::conditional_t<kHeaders.at_least(5, 3), HandleProperties, HandlePropertiesRocm52>,
           hipMemAllocationProp> {
  FIELD(type, type);
  FIELD(location.type, location.type);
  FIELD(location.id, location.id);
};

struct CheckAccess : Pair<AccessRequest, hipMemAccessDesc> {
  FIELD(location.id, location.id);
  FIELD(flags, flags);
};

struct CheckAttributes : Pair<PointerAttributes, hipPointerAttribute_t> {
  FIELD(device, device);
  FIELD(device_pointer, devicePointer);
  FIELD(host_pointer, hostPointer);
  FIELD(is_managed, isManaged);
};

// Signatures: each parameter must travel the same way.
template <class... Ours, class... Theirs>
constexpr bool same_shape(Error (*)(Ours...), hipError_t (*)(Theirs...)) {
  if constexpr (sizeof...(Ours) == sizeof...(Theirs)) {
    return ((sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
             std::is_class_v<Ours> == std::is_class_v<Theirs>)&&...);
  }
  return false;
}

// NOLINTEND(bugprone-sizeof-expression)

// A name that the headers lack finds this stand-in instead, and is passed over.
struct Absent {};

}  // namespace
}  // namespace memguard::hip

namespace absent {
#define HIP_FUNCTION(name, ...) constexpr memguard::hip::Absent name;
#include "interpose/frontends/hip/functions.inc"
#undef HIP_FUNCTION
}  // namespace absent

// Qualified lookup follows a using-directive only when the namespace itself has no such name.
using namespace absent;

namespace memguard::hip {

// A name that the headers overload with templates has no one signature, and is passed over too.
#define HIP_FUNCTION(name, ...)                                 \
  static_assert(                                                \
      [](auto ours) {                                           \
        if constexpr (requires { same_shape(ours, ::name); }) { \
          return same_shape(ours, ::name);                      \
        }                                                       \
        return true;                                            \
      }(static_cast<Error (*)(__VA_ARGS__)>(nullptr)),          \
      #name);
#include "interpose/frontends/hip/functions.inc"

static_assert(!same_shape(static_cast<Error (*)(void*, void*, int, int)>(nullptr), ::hipMemcpy),
              "the comparison must be able to fail");

}  // namespace memguard::hip
