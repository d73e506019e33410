// The parameter blocks of batch copies, which headers before CUDA 12.8 lack.
#pragma once

#include <array>
#include <cstddef>

#include "interpose/frontends/cuda/driver.h"

namespace memguard::cuda {

enum SourceOrder : int { kInStreamOrder = 1, kDuringCall = 2, kAnyTime = 3 };
enum OperandType : int { kPointerOperand = 1, kArrayOperand = 2 };
inline constexpr unsigned kKnownCopyFlags = 1;  // a hint about overlap with kernels

struct CopyAttributes {
  int source_order;
  CUmemLocation source_hint;
  CUmemLocation destination_hint;
  unsigned flags;
};

struct Operand {
  int type;
  uint64_t memory;                // a pointer, or an array
  std::array<size_t, 3> details;  // in elements: row length and layer height, or an array's x, y and z
};

struct BoxOperation {
  Operand source;
  Operand destination;
  std::array<size_t, 3> extent;  // in elements
  int source_order;
  unsigned flags;
};

#if CUDA_VERSION >= 12080
static_assert(sizeof(CopyAttributes) == sizeof(CUmemcpyAttributes));
static_assert(offsetof(CopyAttributes, flags) == offsetof(CUmemcpyAttributes, flags));
static_assert(sizeof(Operand) == sizeof(CUmemcpy3DOperand));
static_assert(offsetof(Operand, details) == offsetof(CUmemcpy3DOperand, op.ptr.rowLength));
static_assert(offsetof(Operand, details) == offsetof(CUmemcpy3DOperand, op.array.offset));
static_assert(sizeof(BoxOperation) == sizeof(CUDA_MEMCPY3D_BATCH_OP));
static_assert(offsetof(BoxOperation, source_order) == offsetof(CUDA_MEMCPY3D_BATCH_OP, srcAccessOrder));
static_assert(kDuringCall == int{CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL});
static_assert(kArrayOperand == int{CU_MEMCPY_OPERAND_TYPE_ARRAY});
#endif

}  // namespace memguard::cuda
