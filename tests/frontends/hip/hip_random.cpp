// The random test on HIP. RANDOM_CAPTURE=0 queues what would be captured: the bare runtime lets a sparse copy
// into a graph, and then crashes at its launch.
#include <cstdlib>

#include "tests/engine/random/random_copies.h"
#include "tests/frontends/hip/support.h"

namespace memguard::test {
namespace {

class Hip : public Vendor {
 public:
  Address reserve(size_t granules) override {
    void* base = nullptr;
    OK(hipMemAddressReserve(&base, granules * kGranule, 0, nullptr, 0));
    return address_of(base);
  }

  void map(Address address) override {
    const MemoryHandle handle = create_handle(kGranule, 0);
    OK(hipMemMap(pointer(address), kGranule, 0, handle, 0));
    OK(hipMemRelease(handle));
    grant(address, kGranule, 0, AccessRequest::kReadWrite);
  }

  void unmap(Address address) override { OK(hipMemUnmap(pointer(address), kGranule)); }
  Address allocate(size_t size) override { return untouched_device_memory(size); }

  Address allocate_pinned(size_t size) override {
    void* memory = nullptr;
    OK(hipHostMalloc(&memory, size, 0));
    return address_of(memory);
  }

  bool fills_rows_with_words() const override { return false; }

  int perform(const Request& request) override {
    const bool captured = request.manner == Manner::kCaptured && may_capture_;
    Captured sent{};
    if (captured) {
      sent = capture(stream_, [&] { return send(request); });
      // A hole may yet be mapped while the graph is captured, so it is the launch that is refused.
      const Error launched = hipGraphLaunch(sent.graph, stream_);
      if (sent.status == 0) sent.status = launched;
    } else {
      sent.status = send(request);
    }
    OK(hipDeviceSynchronize());
    if (captured) OK(hipGraphExecDestroy(sent.graph));
    return sent.status;
  }

 private:
  Error send(const Request& request) const {
    const auto& [to, from, extent] = request.copy;
    const bool blocking = request.manner == Manner::kBlocking;
    if (request.fill_element != 0) {
      const int value = static_cast<int>(request.fill_value & 0xff);
      return blocking
                 ? hipMemset2D(pointer(to.base), to.pitch, value, extent.width, extent.height)
                 : hipMemset2DAsync(pointer(to.base), to.pitch, value, extent.width, extent.height, stream_);
    }
    if (request.three_d) {
      const Copy3D call = describe_3d(to, from, extent);
      return blocking ? hipMemcpy3D(&call) : hipMemcpy3DAsync(&call, stream_);
    }
    const Copy2D call = describe_2d(to, from, extent);
    return blocking ? hipMemcpyParam2D(&call) : hipMemcpyParam2DAsync(&call, stream_);
  }

  StreamHandle stream_ = new_stream();
  const char* capture_setting_ = std::getenv("RANDOM_CAPTURE");
  bool may_capture_ = !capture_setting_ || *capture_setting_ != '0';
};

}  // namespace

Vendor& vendor() {
  static Hip hip;
  return hip;
}

}  // namespace memguard::test
