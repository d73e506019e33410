// Turns CUDA's parameter blocks into Transfers. One that makes no sense becomes an empty Transfer, which is
// forwarded.
#pragma once

#include "analysis/core/transfer.h"
#include "interpose/frontends/cuda/driver.h"

namespace memguard::cuda {

inline bool set_memory(Endpoint& endpoint, CUmemorytype type, const void* host, CUdeviceptr device,
                       CUarray array) {
  if (type < CU_MEMORYTYPE_HOST || type > CU_MEMORYTYPE_UNIFIED) return false;
  constexpr std::array kClaims = {Claim::host, Claim::device, Claim::array, Claim::unified};
  endpoint.claim = kClaims[type - CU_MEMORYTYPE_HOST];
  endpoint.base = type == CU_MEMORYTYPE_HOST    ? address_of(host)
                  : type == CU_MEMORYTYPE_ARRAY ? address_of(array)
                                                : device;
  return true;
}

// For CUDA_MEMCPY2D, CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER.
template <class Parameters>
Transfer box(const Parameters* copy) {
  if (copy == nullptr) return {};
  Transfer transfer{.destination = {.pitch = copy->dstPitch, .offset = {copy->dstXInBytes, copy->dstY}},
                    .source = {.pitch = copy->srcPitch, .offset = {copy->srcXInBytes, copy->srcY}},
                    .extent = {copy->WidthInBytes, copy->Height}};
  if (!set_memory(transfer.source, copy->srcMemoryType, copy->srcHost, copy->srcDevice, copy->srcArray) ||
      !set_memory(transfer.destination, copy->dstMemoryType, copy->dstHost, copy->dstDevice,
                  copy->dstArray)) {
    return {};
  }
  if constexpr (requires { copy->Depth; }) {
    if (copy->srcLOD != 0 || copy->dstLOD != 0) return {};
    transfer.source.offset.z = copy->srcZ;
    transfer.source.slice_rows = copy->srcHeight;
    transfer.destination.offset.z = copy->dstZ;
    transfer.destination.slice_rows = copy->dstHeight;
    transfer.extent.depth = copy->Depth;
  }
  // The driver reads a pitch or slice height of 0 as the least that fits, offsets included.
  for (const Side side : kSides) {
    Endpoint& end = transfer[side];
    if (end.pitch == 0) end.pitch = (Checked(end.offset.x) + transfer.extent.width).saturated();
    if (end.slice_rows == 0) end.slice_rows = (Checked(end.offset.y) + transfer.extent.height).saturated();
  }
  if constexpr (requires { copy->srcContext; }) {
    transfer.source.context = address_of(copy->srcContext);
    transfer.destination.context = address_of(copy->dstContext);
  }
  return transfer;
}

inline Transfer fill_rows(CUdeviceptr destination, size_t pitch, Fill fill, size_t elements, size_t height) {
  return {.destination = {destination, Claim::device, height > 1 ? pitch : 0},
          .extent = {(Checked(elements) * fill.element).saturated(), height},
          .fill = fill};
}

}  // namespace memguard::cuda
