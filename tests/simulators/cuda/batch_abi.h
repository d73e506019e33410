// The batch copies' types, under names of our own, since headers before CUDA 12.8 lack them.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace memguard::sim {

enum class SourceOrder : int { kInvalid, kStream, kDuringCall, kAny };
enum class OperandType : int { kPointer = 1, kArray };

struct CopyAttributes {
  SourceOrder order;
  CUmemLocation src_hint;
  CUmemLocation dst_hint;
  unsigned flags;
};

struct BatchOperand {
  struct Pointer {
    CUdeviceptr address;
    size_t row_length;
    size_t layer_height;
    CUmemLocation hint;
  };
  struct Array {
    CUarray handle;
    size_t x, y, z;
  };

  OperandType type;
  union {
    Pointer pointer;
    Array array;
  };
};

struct BatchOp {
  BatchOperand src;
  BatchOperand dst;
  size_t width, height, depth;
  SourceOrder order;
  unsigned flags;
};

#if CUDA_VERSION >= 12080
static_assert(sizeof(CopyAttributes) == sizeof(CUmemcpyAttributes));
static_assert(sizeof(BatchOp) == sizeof(CUDA_MEMCPY3D_BATCH_OP));
static_assert(offsetof(BatchOp, order) == offsetof(CUDA_MEMCPY3D_BATCH_OP, srcAccessOrder));
#endif

}  // namespace memguard::sim
