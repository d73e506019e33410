// Repaired sparse copies against the bare driver's copies of the same shape without holes.
#include "tests/bench/bench.h"

namespace memguard::bench {
namespace {

constexpr size_t kRows = 1024;
constexpr size_t kWidth = 4096;
constexpr size_t kGranule = size_t{2} << 20;

// A row in every second granule.
CUdeviceptr map_rows(bool holes, size_t rows = kRows) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};
  const CUmemAccessDesc rights{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const size_t size = holes ? kGranule : 2 * kGranule;
  CUdeviceptr base = 0;
  CALL(cuMemAddressReserve, &base, rows * 2 * kGranule, 0, 0, 0);
  for (size_t row = 0; row < rows; ++row) {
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

// Each entry downloads two rows with a hole between them. The simulated driver will do.
void sparse_batches() {
#if CUDA_VERSION >= 13000
  constexpr size_t kSmallWidth = 64;
  constexpr size_t kMostEntries = 10'000;
  CUstream stream = begin_thread();
  const auto send = ENTRY(cuMemcpy3DBatchAsync);
  const auto synchronize = ENTRY(cuStreamSynchronize)[false];
  const std::array<CUdeviceptr, 2> sources = {map_rows(false, kMostEntries + 1),
                                              map_rows(true, kMostEntries + 1)};
  std::vector<char> host(kMostEntries * 2 * kSmallWidth);
  for (const size_t count : {kMostEntries / 10, kMostEntries}) {
    std::vector<CUDA_MEMCPY3D_BATCH_OP> entries(count);
    print("batch-" + std::to_string(count), take_turns(5, [&](bool guarded) {
            for (size_t i = 0; i < count; ++i) {
              CUDA_MEMCPY3D_BATCH_OP& entry = entries[i];
              entry.src.type = entry.dst.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
              entry.src.op.ptr.ptr = sources[guarded ? 1 : 0] + i * 2 * kGranule;
              entry.src.op.ptr.rowLength = 2 * kGranule;
              entry.dst.op.ptr.ptr = reinterpret_cast<CUdeviceptr>(&host[i * 2 * kSmallWidth]);
              entry.extent = {kSmallWidth, 2, 1};
              entry.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
            }
            return time_each(1, [&](size_t) {
              check(send[guarded](count, entries.data(), 0, stream), "cuMemcpy3DBatchAsync");
              check(synchronize(stream), "cuStreamSynchronize");
            });
          }));
  }
#endif
}

}  // namespace memguard::bench
