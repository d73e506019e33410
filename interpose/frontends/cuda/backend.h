// The engine's backend for the CUDA driver.
#pragma once

#include "interpose/frontends/cuda/driver.h"
#include "interpose/frontends/cuda/strided_kernel.h"
#include "interpose/vendor/backend.h"

namespace memguard::cuda {

// The handle that means the same stream to a function without a _ptsz suffix.
inline CUstream handle_of(const Stream& stream) {
  return stream.handle == 0 && stream.per_thread ? CU_STREAM_PER_THREAD
                                                 : static_cast<CUstream>(pointer_to(stream.handle));
}

class CudaBackend final : public Backend {
 public:
  static CudaBackend& of(Runtime& runtime);
  explicit CudaBackend(Runtime&) : Backend({Vendor::cuda, SpanRule::mapped_from_base, false, false}) {}

  Handle current_context() const;
  int current_device() const;
  int device_count();
  // 0 if it is not active.
  Handle primary_context(int device) const;
  bool is_capturing(const Stream& stream) const;

  Located locate(Address address) override;
  std::optional<bool> any_device_may(Access access, Address address) override;
  int device_of(const Stream& stream) override;
  Size granule(int device) override;
  // A captured fill is checked only when its graph is instantiated.
  bool checks_late(const Transfer& transfer) override {
    return transfer.is_fill() && !transfer.stream.blocking && is_capturing(transfer.stream);
  }
  bool would_fail(const Transfer&, const Places&, const Verdict& verdict) override {
    return verdict.rule == Rule::sparse_span;
  }

  Status refusal(const Verdict&) override { return CUDA_ERROR_INVALID_VALUE; }
  bool is_rejection(Status status) override;
  bool is_gpu_fault(Status status) override;
  bool is_shutdown(Status status) override { return status == CUDA_ERROR_DEINITIALIZED; }
  std::string status_name(Status status) override;

  Status issue(const Transfer& transfer) override;
  Status issue_labelled(const Transfer& transfer) override;
  Status synchronize_context() override { return driver.cuCtxSynchronize(); }
  bool kernel_ready(Size pieces, bool at_any_cost) override {
    return kernel_.ready(current_context(), pieces, at_any_cost);
  }
  bool kernel_reaches(const Record& allocation) override;
  Status issue_strided(const Transfer& transfer) override {
    return kernel_.launch(current_context(), transfer, handle_of(transfer.stream));
  }

  std::optional<Visit> enter(const Stream& stream) override;
  void leave(const Visit& visit) override;
  Handle context_for(const Place& place) override;
  Status push_context(Handle context) override;
  void pop_context() override;
  void forget_context(Handle context) override;

  Address allocate_scratch(Staging staging, Size bytes) override;
  Handle create_stream() override;
  Handle create_event() override;
  Status record(Handle event, const Stream& stream) override;
  Status wait(const Stream& stream, Handle event) override;
  bool has_passed(Handle event) override;
  Status synchronize(const Stream& stream) override { return driver.cuStreamSynchronize(handle_of(stream)); }
  bool hold_for_graph(const Stream& stream, std::atomic<bool>& held) override;

  const Driver driver;

 private:
  StridedKernel kernel_{driver};
  std::atomic<int> device_count_{0};
};

}  // namespace memguard::cuda
