// A repaired sparse copy against the bare driver's copy of the same shape without holes. It needs a GPU.
#include "tests/bench/bench.h"

namespace memguard::bench {
namespace {

constexpr size_t kRows = 1024;
constexpr size_t kWidth = 4096;
constexpr size_t kGranule = size_t{2} << 20;

// A row in every second granule.
CUdeviceptr map_rows(bool holes) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};
  const CUmemAccessDesc rights{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const size_t size = holes ? kGranule : 2 * kGranule;
  CUdeviceptr base = 0;
  CALL(cuMemAddressReserve, &base, kRows * 2 * kGranule, 0, 0, 0);
  for (size_t row = 0; row < kRows; ++row) {
    CUmemGenericAllocationHandle handle = 0;
    CALL(cuMemCreate, &handle, size, &properties, 0);
    CALL(cuMemMap, base + row * 2 * kGranule, size, 0, handle, 0);
    CALL(cuMemSetAccess, base + row * 2 * kGranule, size, &rights, 1);
  }
  return base;
}

}  // namespace

void repairs() {
  CUstream stream = begin_thread();
  const std::array<CUdeviceptr, 2> sources = {map_rows(false), map_rows(true)};
  CUdeviceptr device = 0;
  void* pinned = nullptr;
  std::vector<char> pageable(kRows * kWidth, 1);
  CALL(cuMemAlloc, &device, kRows * kWidth);
  CALL(cuMemAllocHost, &pinned, kRows * kWidth);

  const auto copy = ENTRY(cuMemcpy2DAsync);
  const auto synchronize = ENTRY(cuStreamSynchronize)[false];
  const auto compare = [&](const char* name, void* host) {
    print(name, take_turns(201, [&](bool guarded) {
            const CUDA_MEMCPY2D rows{
                .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                .srcDevice = sources[guarded ? 1 : 0],
                .srcPitch = 2 * kGranule,
                .dstMemoryType = host != nullptr ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
                .dstHost = host,
                .dstDevice = device,
                .dstPitch = kWidth,
                .WidthInBytes = kWidth,
                .Height = kRows};
            return time_each(1, [&](size_t) {
              check(copy[guarded](&rows, stream), "cuMemcpy2DAsync");
              check(synchronize(stream), "cuStreamSynchronize");
            });
          }));
  };
  compare("repair-device", nullptr);
  compare("repair-pinned", pinned);
  compare("repair-pageable", pageable.data());
}

}  // namespace memguard::bench
