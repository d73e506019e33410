// Each linear copy and each fill of the driver, with both meanings of stream 0, overruns the same allocation.
// A wrapper that misreads its arguments misses the overrun, misstates its size, or spoils the twin.
#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = 2400;
constexpr std::size_t kRow = 800;
constexpr std::uint32_t kValue = 0x02020202;

// What a call does to the allocation under test.
enum class Flow { kFromDevice, kFromHost, kFromArray, kToHost, kToArray, kFill };

struct Ends {
  Scene scene;
  const Address tested;
  const Address device = scene.device(kSize);
  void* const host = pointer(scene.pinned(kSize));
  const Address mirror = scene.pageable(kSize);  // of the array, which cannot be watched
  CUcontext context = use_device(0);
  CUarray array = nullptr;

  explicit Ends(bool faulty) : tested(scene.device(faulty ? 1700 : kSize)) {
    const CUDA_ARRAY_DESCRIPTOR shape{kSize, 0, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    OK(cuArrayCreate(&array, &shape));
    OK(cuMemcpyHtoA(array, 0, pointer(mirror), kSize));
    OK(cuCtxSynchronize());
  }
  ~Ends() { cuArrayDestroy(array); }

  void conclude(Flow flow, CUresult result) {
    const bool to_tested = flow == Flow::kFromDevice || flow == Flow::kFromHost || flow == Flow::kFromArray;
    Address other = device;
    if (flow == Flow::kFromHost || flow == Flow::kToHost) other = address_of(host);
    if (flow == Flow::kFromArray || flow == Flow::kToArray) other = mirror;
    if (flow == Flow::kFill) {
      scene.model.fill(on_device(tested), {kSize}, kValue);
    } else {
      scene.model.copy(on_device(to_tested ? tested : other), on_device(to_tested ? other : tested), {kSize});
    }
    OK(cuCtxSynchronize());
    OK(cuMemcpyAtoH(pointer(mirror), array, 0, kSize));
    scene.conclude(result);
  }
};

template <typename Function, typename Call>
void try_both_twins(bool faulty, const char* name, Flow flow, Call call) {
  for (const cuuint64_t meaning :
       {CU_GET_PROC_ADDRESS_LEGACY_STREAM, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM}) {
    void* function = nullptr;
    OK(cuGetProcAddress(name, &function, 12000, meaning, nullptr));
    Ends ends(faulty);
    const CUresult result = call(reinterpret_cast<Function>(function), ends);
    CHECK_EQ(result, faulty ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
    ends.conclude(flow, result);
  }
}

}  // namespace

#define ENTRY(name, flow, ...)                                                                               \
  CASE_AND_TWIN(name) {                                                                                      \
    try_both_twins<decltype(&cu##name)>(faulty, "cu" #name, Flow::flow,                                      \
                                        [](auto function, const Ends& e) { return function(__VA_ARGS__); }); \
  }

ENTRY(Memcpy, kFromDevice, e.tested, e.device, kSize)
ENTRY(MemcpyAsync, kFromHost, e.tested, address_of(e.host), kSize, nullptr)
ENTRY(MemcpyHtoD, kFromHost, e.tested, e.host, kSize)
ENTRY(MemcpyHtoDAsync, kFromHost, e.tested, e.host, kSize, nullptr)
ENTRY(MemcpyDtoH, kToHost, e.host, e.tested, kSize)
ENTRY(MemcpyDtoHAsync, kToHost, e.host, e.tested, kSize, nullptr)
ENTRY(MemcpyDtoD, kFromDevice, e.tested, e.device, kSize)
ENTRY(MemcpyDtoDAsync, kFromDevice, e.tested, e.device, kSize, nullptr)
ENTRY(MemcpyPeer, kFromDevice, e.tested, e.context, e.device, e.context, kSize)
ENTRY(MemcpyPeerAsync, kFromDevice, e.tested, e.context, e.device, e.context, kSize, nullptr)
ENTRY(MemcpyAtoD, kFromArray, e.tested, e.array, 0, kSize)
ENTRY(MemcpyDtoA, kToArray, e.array, 0, e.tested, kSize)
ENTRY(MemsetD8, kFill, e.tested, 0x02, kSize)
ENTRY(MemsetD8Async, kFill, e.tested, 0x02, kSize, nullptr)
ENTRY(MemsetD16, kFill, e.tested, 0x0202, kSize / 2)
ENTRY(MemsetD16Async, kFill, e.tested, 0x0202, kSize / 2, nullptr)
ENTRY(MemsetD32, kFill, e.tested, kValue, kSize / 4)
ENTRY(MemsetD32Async, kFill, e.tested, kValue, kSize / 4, nullptr)
ENTRY(MemsetD2D8, kFill, e.tested, kRow, 0x02, kRow, 3)
ENTRY(MemsetD2D8Async, kFill, e.tested, kRow, 0x02, kRow, 3, nullptr)
ENTRY(MemsetD2D16, kFill, e.tested, kRow, 0x0202, kRow / 2, 3)
ENTRY(MemsetD2D16Async, kFill, e.tested, kRow, 0x0202, kRow / 2, 3, nullptr)
ENTRY(MemsetD2D32, kFill, e.tested, kRow, kValue, kRow / 4, 3)
ENTRY(MemsetD2D32Async, kFill, e.tested, kRow, kValue, kRow / 4, 3, nullptr)
