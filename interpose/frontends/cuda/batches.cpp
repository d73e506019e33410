// Batch copies in both ABIs, and the single copies that take a batch's attributes.
#include <algorithm>

#include "interpose/engine/transfers.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/cuda/batch_abi.h"

namespace memguard::cuda {
namespace {

std::optional<BatchEntry> entry_of(const Transfer& transfer, int source_order, unsigned flags) {
  if (transfer.extent.empty() || source_order < kInStreamOrder || source_order > kAnyTime ||
      (flags & ~kKnownCopyFlags) != 0)
    return std::nullopt;
  return BatchEntry{transfer, source_order == kDuringCall};
}

// 0 for a format whose elements are not whole channels.
Size element_size(const Driver& driver, uint64_t array) {
  CUDA_ARRAY3D_DESCRIPTOR descriptor{};
  if (driver.cuArray3DGetDescriptor_v2(&descriptor, static_cast<CUarray>(pointer_to(array))) != CUDA_SUCCESS)
    return 0;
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

std::optional<BatchEntry> entry_of(const Driver& driver, const BoxOperation& operation,
                                   const Stream& stream) {
  const BothSides<const Operand*> operands{&operation.source, &operation.destination};
  std::optional<Size> element;
  for (const Side side : kSides) {
    if (operands[side]->type == kPointerOperand) continue;
    const Size size =
        operands[side]->type == kArrayOperand ? element_size(driver, operands[side]->memory) : 0;
    if (size == 0 || element.value_or(size) != size) return std::nullopt;
    element = size;
  }
  const auto bytes = [&](size_t elements) { return (Checked(elements) * element.value_or(1)).saturated(); };
  Transfer transfer{.extent = {bytes(operation.extent[0]), operation.extent[1], operation.extent[2]},
                    .stream = stream};
  for (const Side side : kSides) {
    const auto& details = operands[side]->details;
    const Address memory = operands[side]->memory;
    // A row length or layer height of 0 means tightly packed.
    transfer[side] =
        operands[side]->type == kArrayOperand
            ? Endpoint{.base = memory,
                       .claim = Claim::array,
                       .offset = {bytes(details[0]), details[1], details[2]}}
            : Endpoint{memory, Claim::unified, details[0] != 0 ? bytes(details[0]) : transfer.extent.width,
                       details[1] != 0 ? details[1] : transfer.extent.height};
  }
  return entry_of(transfer, operation.source_order, operation.flags);
}

template <class EntryAt>
Status guarded(const Route& call, size_t count, CUstream handle, size_t* failed_index,
               FunctionRef<Status()> forward, EntryAt entry_at) {
  const Scope scope;
  const Driver* driver = nullptr;
  if (scope) shielded(*scope.thread().runtime, [&] { driver = &Cuda::of(*scope.thread().runtime).driver; });
  if (driver == nullptr) return forward();
  const Stream stream{address_of(handle), false, call.per_thread};
  return guard_batch(
      scope.thread(), call, stream, count, [&](size_t i) { return entry_at(*driver, stream, i); }, forward,
      failed_index);
}

// Attribute k holds from entry starts[k] on.
struct LinearBatch {
  const CUdeviceptr* destinations;
  const CUdeviceptr* sources;
  const size_t* sizes;
  size_t count;
  const CopyAttributes* attributes;
  const size_t* starts;
  size_t attribute_count;

  Status run(const Route& call, CUstream handle, size_t* failed_index, FunctionRef<Status()> forward) const {
    const bool sound = destinations != nullptr && sources != nullptr && sizes != nullptr &&
                       attributes != nullptr && starts != nullptr && attribute_count != 0 &&
                       attribute_count <= count && starts[0] == 0 && starts[attribute_count - 1] < count &&
                       std::adjacent_find(starts, starts + attribute_count, std::greater_equal()) ==
                           starts + attribute_count;
    return guarded(
        call, count, handle, failed_index, forward,
        [&](const Driver&, const Stream& stream, size_t i) -> std::optional<BatchEntry> {
          if (!sound) return std::nullopt;
          const CopyAttributes& own =
              attributes[std::upper_bound(starts, starts + attribute_count, i) - starts - 1];
          return entry_of(
              {{destinations[i], Claim::unified}, {sources[i], Claim::unified}, {sizes[i]}, stream},
              own.source_order, own.flags);
        });
  }
};

Status run_boxes(const Route& call, size_t count, const BoxOperation* operations, unsigned long long flags,
                 CUstream handle, size_t* failed_index, FunctionRef<Status()> forward) {
  return guarded(
      call, count, handle, failed_index, forward, [&](const Driver& driver, const Stream& stream, size_t i) {
        return operations != nullptr && flags == 0 ? entry_of(driver, operations[i], stream) : std::nullopt;
      });
}

Status batch_v1(const Route& call, CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                CopyAttributes* attributes, size_t* starts, size_t attribute_count, size_t* failed_index,
                CUstream stream) {
  return LinearBatch{to, from, sizes, count, attributes, starts, attribute_count}.run(
      call, stream, failed_index, [&] {
        return call(to, from, sizes, count, attributes, starts, attribute_count, failed_index, stream);
      });
}

Status batch_v2(const Route& call, CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                CopyAttributes* attributes, size_t* starts, size_t attribute_count, CUstream stream) {
  return LinearBatch{to, from, sizes, count, attributes, starts, attribute_count}.run(
      call, stream, nullptr,
      [&] { return call(to, from, sizes, count, attributes, starts, attribute_count, stream); });
}

Status with_attributes(const Route& call, CUdeviceptr to, CUdeviceptr from, size_t size,
                       CopyAttributes* attributes, CUstream stream) {
  const size_t start = 0;
  return LinearBatch{&to, &from, &size, 1, attributes, &start, 1}.run(
      call, stream, nullptr, [&] { return call(to, from, size, attributes, stream); });
}

Status boxes_v1(const Route& call, size_t count, BoxOperation* operations, size_t* failed_index,
                unsigned long long flags, CUstream stream) {
  return run_boxes(call, count, operations, flags, stream, failed_index,
                   [&] { return call(count, operations, failed_index, flags, stream); });
}

Status boxes_v2(const Route& call, size_t count, BoxOperation* operations, unsigned long long flags,
                CUstream stream) {
  return run_boxes(call, count, operations, flags, stream, nullptr,
                   [&] { return call(count, operations, flags, stream); });
}

Status box_with_attributes(const Route& call, BoxOperation* operation, unsigned long long flags,
                           CUstream stream) {
  return run_boxes(call, 1, operation, flags, stream, nullptr,
                   [&] { return call(operation, flags, stream); });
}

}  // namespace

CUDA_NEWER_ENTRIES(cuMemcpyBatchAsync, _ptsz, batch_v1);
CUDA_NEWER_ENTRIES(cuMemcpyBatchAsync_v2, _ptsz, batch_v2);
CUDA_NEWER_ENTRIES(cuMemcpyWithAttributesAsync, _ptsz, with_attributes);
CUDA_NEWER_ENTRIES(cuMemcpy3DBatchAsync, _ptsz, boxes_v1);
CUDA_NEWER_ENTRIES(cuMemcpy3DBatchAsync_v2, _ptsz, boxes_v2);
CUDA_NEWER_ENTRIES(cuMemcpy3DWithAttributesAsync, _ptsz, box_with_attributes);

}  // namespace memguard::cuda
