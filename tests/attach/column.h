// A sparse download that reaches the driver only through DRIVER(function), which the includer defines.
#pragma once

#include <cuda.h>

#include <cstddef>

#include "tests/support/case_frame.h"

// Maps blocks 0, 2 and 4 of six, and downloads the first bytes of blocks 2 and 4.
static void download_column() {
  constexpr std::size_t kBlock = 2 << 20;
  CUcontext context = nullptr;
  OK(DRIVER(cuInit)(0));
  OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
  OK(DRIVER(cuCtxSetCurrent)(context));

  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr grid = 0;
  OK(DRIVER(cuMemAddressReserve)(&grid, 6 * kBlock, 0, 0, 0));
  for (unsigned char block = 0; block < 6; block += 2) {
    CUmemGenericAllocationHandle handle = 0;
    OK(DRIVER(cuMemCreate)(&handle, kBlock, &properties, 0));
    OK(DRIVER(cuMemMap)(grid + block * kBlock, kBlock, 0, handle, 0));
    OK(DRIVER(cuMemSetAccess)(grid + block * kBlock, kBlock, &access, 1));
    OK(DRIVER(cuMemcpyHtoD)(grid + block * kBlock, &block, 1));
  }

  unsigned char host[4] = {9, 9, 9, 9};
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = grid;
  copy.srcY = 1;
  copy.srcPitch = 2 * kBlock;
  copy.dstMemoryType = CU_MEMORYTYPE_HOST;
  copy.dstHost = &host[1];
  copy.dstPitch = 1;
  copy.WidthInBytes = 1;
  copy.Height = 2;
  memguard::test::note("result", DRIVER(cuMemcpy2D)(&copy));
  memguard::test::note("digits", host[0] * 1000 + host[1] * 100 + host[2] * 10 + host[3]);
}
