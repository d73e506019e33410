// Batch copies in both ABIs, and the single copies that take a batch's attributes.
#include "interpose/frontends/common/batch_calls.h"
#include "interpose/frontends/cuda/backend.h"

namespace memguard::cuda {
namespace {

using namespace batch_abi;
using End = BatchCopy3D::End;

#if CUDA_VERSION >= 12080
static_assert(sizeof(BatchAttributes) == sizeof(CUmemcpyAttributes));
static_assert(offsetof(BatchAttributes, flags) == offsetof(CUmemcpyAttributes, flags));
static_assert(sizeof(End) == sizeof(CUmemcpy3DOperand));
static_assert(offsetof(End, row_length) == offsetof(CUmemcpy3DOperand, op.ptr.rowLength));
static_assert(offsetof(End, row_length) == offsetof(CUmemcpy3DOperand, op.array.offset));
static_assert(sizeof(BatchCopy3D) == sizeof(CUDA_MEMCPY3D_BATCH_OP));
static_assert(offsetof(BatchCopy3D, order) == offsetof(CUDA_MEMCPY3D_BATCH_OP, srcAccessOrder));
static_assert(kDuringCall == int{CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL});
static_assert(End::kArray == int{CU_MEMCPY_OPERAND_TYPE_ARRAY});
#endif

// 0 for a format whose elements are not whole channels.
Size element_size(void* array) {
  CUDA_ARRAY3D_DESCRIPTOR descriptor{};
  Runtime& runtime = *t_thread->runtime;
  shielded(runtime, [&] {
    if (Cuda::of(runtime).driver.cuArray3DGetDescriptor_v2(&descriptor, static_cast<CUarray>(array)) !=
        CUDA_SUCCESS)
      descriptor = {};
  });
  switch (descriptor.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return descriptor.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return Size{descriptor.NumChannels} * 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return Size{descriptor.NumChannels} * 4;
    default:
      return 0;
  }
}

struct BatchApi {
  using Pointer = CUdeviceptr;
  using StreamType = CUstream;

  static bool takes(std::span<const size_t> starts, size_t count) {
    return !starts.empty() && starts.size() <= count && starts.front() == 0 && starts.back() < count &&
           std::ranges::adjacent_find(starts, std::greater_equal()) == starts.end();
  }

  static std::optional<BatchEntry> entry(const Transfer& transfer, SourceOrder order, unsigned flags) {
    constexpr unsigned kHints = 1;  // about overlap with kernels
    if (transfer.extent.empty() || order < kInStreamOrder || order > kAnyTime || (flags & ~kHints) != 0)
      return std::nullopt;
    return BatchEntry{transfer, order == kDuringCall};
  }

  static std::optional<Transfer> box(const BatchCopy3D& copy) {
    std::optional<Size> element;
    for (const End* end : {&copy.source, &copy.destination}) {
      if (end->type == End::kPointer) continue;
      const Size size = end->type == End::kArray ? element_size(end->pointer) : 0;
      if (size == 0 || element.value_or(size) != size) return std::nullopt;
      element = size;
    }
    const auto bytes = [&](size_t elements) { return (Checked(elements) * element.value_or(1)).saturated(); };
    const Extent extent{bytes(copy.extent.width), copy.extent.height, copy.extent.depth};
    const auto side = [&](const End& end) -> Endpoint {
      if (end.type == End::kArray)
        return {
            address_of(end.pointer), Claim::array, 0, 0, {bytes(end.row_length), end.layer_height, end.hint}};
      // A row length or layer height of 0 means tightly packed.
      return {address_of(end.pointer), Claim::unified,
              end.row_length != 0 ? bytes(end.row_length) : extent.width,
              end.layer_height != 0 ? end.layer_height : extent.height};
    };
    return Transfer{side(copy.destination), side(copy.source), extent};
  }
};
using Version1 = BatchCalls<BatchApi, size_t*>;
using Version2 = BatchCalls<BatchApi>;

Status with_attributes(const Route& call, CUdeviceptr to, CUdeviceptr from, size_t size,
                       BatchAttributes* attributes, CUstream stream) {
  const size_t start = 0;
  return Version2::guard_linear(call, &to, &from, &size, 1, attributes, {&start, 1}, stream,
                                [&] { return call(to, from, size, attributes, stream); });
}

Status box_with_attributes(const Route& call, BatchCopy3D* copy, unsigned long long flags, CUstream stream) {
  return Version2::guard_boxes(call, 1, copy, flags, stream, [&] { return call(copy, flags, stream); });
}

}  // namespace

CUDA_NEWER_ENTRIES(cuMemcpyBatchAsync, _ptsz, Version1::linear);
CUDA_NEWER_ENTRIES(cuMemcpyBatchAsync_v2, _ptsz, Version2::linear);
CUDA_NEWER_ENTRIES(cuMemcpyWithAttributesAsync, _ptsz, with_attributes);
CUDA_NEWER_ENTRIES(cuMemcpy3DBatchAsync, _ptsz, Version1::boxes);
CUDA_NEWER_ENTRIES(cuMemcpy3DBatchAsync_v2, _ptsz, Version2::boxes);
CUDA_NEWER_ENTRIES(cuMemcpy3DWithAttributesAsync, _ptsz, box_with_attributes);

}  // namespace memguard::cuda
