// The entry points that make one copy or fill. passed_through.txt lists those that are left alone.
#include "interpose/calls/handlers.h"
#include "interpose/frontends/cuda/translate.h"

namespace memguard::cuda {
namespace {

Endpoint device(CUdeviceptr pointer, CUcontext context = nullptr) {
  return {.base = pointer, .claim = Claim::device, .context = address_of(context)};
}
Endpoint host(const void* pointer) { return {address_of(pointer), Claim::host}; }
Endpoint array(CUarray handle, size_t offset) {
  return {.base = address_of(handle), .claim = Claim::array, .offset = {offset}};
}

Transfer unified(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return {{to, Claim::unified}, {from, Claim::unified}, {size}};
}
Transfer upload(CUdeviceptr to, const void* from, size_t size) { return {device(to), host(from), {size}}; }
Transfer download(void* to, CUdeviceptr from, size_t size) { return {host(to), device(from), {size}}; }
Transfer on_device(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return {device(to), device(from), {size}};
}
Transfer peer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size) {
  return {device(to, to_context), device(from, from_context), {size}};
}
Transfer device_to_array(CUarray to, size_t offset, CUdeviceptr from, size_t size) {
  return {array(to, offset), device(from), {size}};
}
Transfer array_to_device(CUdeviceptr to, CUarray from, size_t offset, size_t size) {
  return {device(to), array(from, offset), {size}};
}
Transfer host_to_array(CUarray to, size_t offset, const void* from, size_t size) {
  return {array(to, offset), host(from), {size}};
}
Transfer array_to_host(void* to, CUarray from, size_t offset, size_t size) {
  return {host(to), array(from, offset), {size}};
}
Transfer array_to_array(CUarray to, size_t to_offset, CUarray from, size_t from_offset, size_t size) {
  return {array(to, to_offset), array(from, from_offset), {size}};
}

template <class Element>
Transfer fill_2d(CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height) {
  return fill_rows(to, pitch, {value, sizeof value}, width, height);
}
template <class Element>
Transfer fill_1d(CUdeviceptr to, Element value, size_t count) {
  return fill_2d(to, 0, value, count, 1);
}

}  // namespace

#define BLOCKING(symbol, translator) CUDA_ENTRIES(symbol, _ptds, Copy<translator>::handler)
#define ASYNC(symbol, translator) \
  CUDA_ENTRIES(symbol, _ptsz, Copy<OnStream<translator, CUstream>::translate>::handler)

BLOCKING(cuMemcpy, unified);
ASYNC(cuMemcpyAsync, unified);
BLOCKING(cuMemcpyHtoD_v2, upload);
ASYNC(cuMemcpyHtoDAsync_v2, upload);
BLOCKING(cuMemcpyDtoH_v2, download);
ASYNC(cuMemcpyDtoHAsync_v2, download);
BLOCKING(cuMemcpyDtoD_v2, on_device);
ASYNC(cuMemcpyDtoDAsync_v2, on_device);
BLOCKING(cuMemcpyPeer, peer);
ASYNC(cuMemcpyPeerAsync, peer);
BLOCKING(cuMemcpyDtoA_v2, device_to_array);
BLOCKING(cuMemcpyAtoD_v2, array_to_device);
BLOCKING(cuMemcpyHtoA_v2, host_to_array);
ASYNC(cuMemcpyHtoAAsync_v2, host_to_array);
BLOCKING(cuMemcpyAtoH_v2, array_to_host);
ASYNC(cuMemcpyAtoHAsync_v2, array_to_host);
BLOCKING(cuMemcpyAtoA_v2, array_to_array);
BLOCKING(cuMemcpy2D_v2, box<CUDA_MEMCPY2D>);
ASYNC(cuMemcpy2DAsync_v2, box<CUDA_MEMCPY2D>);
BLOCKING(cuMemcpy2DUnaligned_v2, box<CUDA_MEMCPY2D>);
BLOCKING(cuMemcpy3D_v2, box<CUDA_MEMCPY3D>);
ASYNC(cuMemcpy3DAsync_v2, box<CUDA_MEMCPY3D>);
BLOCKING(cuMemcpy3DPeer, box<CUDA_MEMCPY3D_PEER>);
ASYNC(cuMemcpy3DPeerAsync, box<CUDA_MEMCPY3D_PEER>);
BLOCKING(cuMemsetD8_v2, fill_1d<uint8_t>);
ASYNC(cuMemsetD8Async, fill_1d<uint8_t>);
BLOCKING(cuMemsetD16_v2, fill_1d<uint16_t>);
ASYNC(cuMemsetD16Async, fill_1d<uint16_t>);
BLOCKING(cuMemsetD32_v2, fill_1d<uint32_t>);
ASYNC(cuMemsetD32Async, fill_1d<uint32_t>);
BLOCKING(cuMemsetD2D8_v2, fill_2d<uint8_t>);
ASYNC(cuMemsetD2D8Async, fill_2d<uint8_t>);
BLOCKING(cuMemsetD2D16_v2, fill_2d<uint16_t>);
ASYNC(cuMemsetD2D16Async, fill_2d<uint16_t>);
BLOCKING(cuMemsetD2D32_v2, fill_2d<uint32_t>);
ASYNC(cuMemsetD2D32Async, fill_2d<uint32_t>);

}  // namespace memguard::cuda
