// The random test on the CUDA driver API.
#include <algorithm>

#include "tests/engine/random/random_copies.h"
#include "tests/support/cuda_calls.h"

namespace memguard::test {
namespace {

class Cuda : public Vendor {
 public:
  Cuda() { OK(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING)); }

  Address reserve(std::size_t granules) override { return reserve_blocks(granules); }
  void map(Address address) override { map_block(address); }
  void unmap(Address address) override { unmap_block(address); }
  Address allocate(std::size_t size) override { return allocate_device(size); }

  Address allocate_pinned(std::size_t size) override {
    void* memory = nullptr;
    OK(cuMemAllocHost(&memory, size));
    return address_of(memory);
  }

  int perform(const Request& request) override {
    if (request.manner == Manner::kBlocking) return send(request, nullptr);
    if (request.manner == Manner::kCaptured) begin_capture(stream_);
    const CUresult result = send(request, stream_);
    if (request.manner == Manner::kCaptured) return std::max(result, run_capture(stream_));
    OK(cuStreamSynchronize(stream_));
    return result;
  }

 private:
  static CUresult send(const Request& request, CUstream stream) {
    const Copy& copy = request.copy;
    if (request.fill_element != 0)
      return fill_2d(copy.to, copy.extent, request.fill_value, request.fill_element, stream);
    return request.three_d ? copy_3d(copy, stream) : copy_2d_unaligned(copy, stream);
  }

  CUstream stream_ = nullptr;
};

}  // namespace

Vendor& vendor() {
  static Cuda cuda;
  return cuda;
}

}  // namespace memguard::test
