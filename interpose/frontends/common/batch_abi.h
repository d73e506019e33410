// The parameter blocks of batch copies, the same in CUDA 12.8 and ROCm 7. Older headers lack them.
#pragma once

#include <cstddef>

namespace memguard::batch_abi {

struct Size3 {
  std::size_t width, height, depth;
};

struct Location {
  static constexpr int kDevice = 1;
  int type, id;
};

enum SourceOrder : int { kInStreamOrder = 1, kDuringCall = 2, kAnyTime = 3 };

// CUmemcpyAttributes, hipMemcpyAttributes
struct BatchAttributes {
  SourceOrder order;
  Location source_hint, destination_hint;
  unsigned flags;
};

// CUDA_MEMCPY3D_BATCH_OP, hipMemcpy3DBatchOp. With an array at either end, its numbers count elements.
struct BatchCopy3D {
  struct End {
    static constexpr int kPointer = 1, kArray = 2;
    int type;
    void* pointer;  // or an array, for which the next three are its x, y and z
    std::size_t row_length, layer_height, hint;
  };
  End source, destination;
  Size3 extent;
  SourceOrder order;
  unsigned flags;
};

}  // namespace memguard::batch_abi
