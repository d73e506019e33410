#include "tests/simulators/cuda/array.h"

#include "tests/simulators/cuda/capture.h"

namespace memguard::sim {
namespace {

constexpr size_t kLongestSide = size_t{1} << 17;

size_t channel_bytes(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      fail(CUDA_ERROR_INVALID_VALUE);
  }
}

void create_3d(CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  const Context& context = current_context();
  unsafe_during_capture();
  const unsigned channels = at(shape).NumChannels;
  require(out != nullptr && (channels == 1 || channels == 2 || channels == 4));
  require(shape->Width > 0 && std::max({shape->Width, shape->Height, shape->Depth}) <= kLongestSide);
  const auto array = std::make_shared<Array>(Array{*shape, channel_bytes(shape->Format) * channels});
  array->backing =
      std::make_shared<Backing>(array->row_bytes() * array->rows() * array->slices(), context.device);
  *out = Arrays::add(array);
}

void create(CUarray* out, const CUDA_ARRAY_DESCRIPTOR* shape) {
  const CUDA_ARRAY3D_DESCRIPTOR full{at(shape).Width, shape->Height, 0, shape->Format, shape->NumChannels, 0};
  create_3d(out, &full);
}

void destroy(CUarray handle) { Arrays::remove(handle); }
void describe_3d(CUDA_ARRAY3D_DESCRIPTOR* out, CUarray handle) { at(out) = Arrays::get(handle)->shape; }

void describe(CUDA_ARRAY_DESCRIPTOR* out, CUarray handle) {
  const CUDA_ARRAY3D_DESCRIPTOR& shape = Arrays::get(handle)->shape;
  require(shape.Depth == 0);
  at(out) = {shape.Width, shape.Height, shape.Format, shape.NumChannels};
}

}  // namespace

ENTRY(cuArrayCreate, _v2, 3020, create);
ENTRY(cuArray3DCreate, _v2, 3020, create_3d);
ENTRY(cuArrayDestroy, , 2000, destroy);
ENTRY(cuArrayGetDescriptor, _v2, 3020, describe);
ENTRY(cuArray3DGetDescriptor, _v2, 3020, describe_3d);

}  // namespace memguard::sim
