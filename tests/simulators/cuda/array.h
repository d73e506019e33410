#pragma once

#include <algorithm>

#include "tests/simulators/cuda/context.h"
#include "tests/simulators/cuda/pages.h"

namespace memguard::sim {

/// A CUDA array, kept as dense rows.
struct Array {
  size_t row_bytes() const { return shape.Width * element_bytes; }
  size_t rows() const { return std::max<size_t>(shape.Height, 1); }
  size_t slices() const { return std::max<size_t>(shape.Depth, 1); }

  CUDA_ARRAY3D_DESCRIPTOR shape{};
  size_t element_bytes = 0;
  std::shared_ptr<Backing> backing;
};

using Arrays = Handles<Array, CUarray, CUDA_ERROR_INVALID_HANDLE>;

}  // namespace memguard::sim
