// Batch copies in both ABIs, and the single copies that take the same attributes.
#include "tests/simulators/cuda/array.h"
#include "tests/simulators/cuda/batch_abi.h"
#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/transfer.h"

namespace memguard::sim {
namespace {

std::shared_ptr<Stream> batch_stream(CUstream handle, size_t count, size_t* failed_index) {
  auto stream = stream_of(handle);
  trace("count=%zu", count);
  // Stream 0 is rejected even where it means the per-thread stream.
  require(handle != nullptr && handle != CU_STREAM_LEGACY);
  set_optional(failed_index, SIZE_MAX);
  require(count > 0);
  require(!stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return stream;
}

void check(SourceOrder order) { require(order >= SourceOrder::kStream && order <= SourceOrder::kAny); }

/// Each entry is queued as soon as it is accepted, so a rejected batch has run in part.
void start_entry(Stream& stream, const Work& work, SourceOrder order) {
  Transfer transfer(work, *stream.context, Checks::kCall);
  require(!transfer.empty());
  const bool waits = transfer.writes_pageable() || order == SourceOrder::kDuringCall;
  enqueue(stream, std::move(transfer).task());
  if (waits) wait_for(stream.tail());
}

void copy_batch(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count, CopyAttributes* attributes,
                size_t* starts, size_t attribute_count, size_t* failed_index, CUstream handle) {
  const auto stream = batch_stream(handle, count, failed_index);
  require(to != nullptr && from != nullptr && sizes != nullptr && attributes != nullptr && starts != nullptr);
  require(attribute_count > 0 && attribute_count <= count && starts[0] == 0);
  for (size_t i = 1; i < attribute_count; ++i) require(starts[i] > starts[i - 1] && starts[i] < count);
  for (size_t i = 0; i < attribute_count; ++i) check(attributes[i].order);
  for (size_t i = 0, applies = 0; i < count; ++i) {
    if (applies + 1 < attribute_count && starts[applies + 1] == i) ++applies;
    set_optional(failed_index, i);
    start_entry(*stream,
                copy_work({CU_MEMORYTYPE_UNIFIED, to[i]}, {CU_MEMORYTYPE_UNIFIED, from[i]}, {sizes[i]}),
                attributes[applies].order);
  }
  set_optional(failed_index, SIZE_MAX);
}

void copy_batch_v2(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                   CopyAttributes* attributes, size_t* starts, size_t attribute_count, CUstream stream) {
  copy_batch(to, from, sizes, count, attributes, starts, attribute_count, nullptr, stream);
}

void copy_with_attributes(CUdeviceptr to, CUdeviceptr from, size_t size, CopyAttributes* attributes,
                          CUstream stream) {
  size_t start = 0;
  copy_batch_v2(&to, &from, &size, 1, attributes, &start, 1, stream);
}

/// Widths count an array's elements if there is an array, and bytes otherwise.
size_t element_bytes(const BatchOp& op) {
  for (const BatchOperand* operand : {&op.src, &op.dst}) {
    if (operand->type == OperandType::kArray) return Arrays::get(operand->array.handle)->element_bytes;
  }
  return 1;
}

Endpoint endpoint(const BatchOperand& operand, const BatchOp& op) {
  const size_t element = element_bytes(op);
  if (operand.type == OperandType::kArray) {
    const BatchOperand::Array& array = operand.array;
    return {CU_MEMORYTYPE_ARRAY, 0, array.handle, array.x * element, array.y, array.z};
  }
  require(operand.type == OperandType::kPointer);
  const BatchOperand::Pointer& pointer = operand.pointer;
  return {.type = CU_MEMORYTYPE_UNIFIED,
          .address = pointer.address,
          .pitch = (pointer.row_length != 0 ? pointer.row_length : op.width) * element,
          .slice_rows = pointer.layer_height != 0 ? pointer.layer_height : op.height};
}

void copy_3d_batch(size_t count, BatchOp* ops, size_t* failed_index, unsigned long long flags,
                   CUstream handle) {
  const auto stream = batch_stream(handle, count, failed_index);
  require(ops != nullptr && flags == 0);
  for (size_t i = 0; i < count; ++i) {
    const BatchOp& op = ops[i];
    check(op.order);
    const Extent extent{op.width * element_bytes(op), op.height, op.depth};
    start_entry(*stream, copy_work(endpoint(op.dst, op), endpoint(op.src, op), extent), op.order);
  }
}

void copy_3d_batch_v2(size_t count, BatchOp* ops, unsigned long long flags, CUstream stream) {
  copy_3d_batch(count, ops, nullptr, flags, stream);
}

void copy_3d_with_attributes(BatchOp* op, unsigned long long flags, CUstream stream) {
  copy_3d_batch_v2(1, op, flags, stream);
}

}  // namespace

TWINS(cuMemcpyBatchAsync, , _ptsz, 12080, copy_batch);
TWINS(cuMemcpyBatchAsync, _v2, _ptsz, 13000, copy_batch_v2);
TWINS(cuMemcpy3DBatchAsync, , _ptsz, 12080, copy_3d_batch);
TWINS(cuMemcpy3DBatchAsync, _v2, _ptsz, 13000, copy_3d_batch_v2);
TWINS(cuMemcpyWithAttributesAsync, , _ptsz, 13020, copy_with_attributes);
TWINS(cuMemcpy3DWithAttributesAsync, , _ptsz, 13020, copy_3d_with_attributes);

}  // namespace memguard::sim
