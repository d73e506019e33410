// The engine's backend for the CUDA driver.
#pragma once

#include "interpose/frontends/cuda/driver.h"
#include "interpose/frontends/cuda/strided_kernel.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard::cuda {

// The handle that means the same stream to a function without a _ptsz suffix.
inline CUstream handle_of(const Stream& stream) {
  return stream.handle == 0 && stream.per_thread ? CU_STREAM_PER_THREAD
                                                 : static_cast<CUstream>(pointer_to(stream.handle));
}

class CudaQuestions final : public Questions {
 public:
  explicit CudaQuestions(const Driver& functions) : driver(functions) {}

  int current_device() const;
  int device_count();

  Located locate(Address address) override;
  std::optional<bool> any_device_may(Access access, Address address) override;
  Size granule(int device) override;
  int device_of(const Stream& stream) override;
  bool is_capturing(const Stream& stream) override;
  Handle current_context() override;
  Handle primary_context(int device) override;
  std::string status_name(Status status) override;
  bool would_fail(const Transfer&, const Places&, const Verdict& verdict) override {
    return verdict.rule == Rule::sparse_span;
  }

  const Driver& driver;

 private:
  std::atomic<int> device_count_{0};
};

class CudaActions final : public Actions {
 public:
  explicit CudaActions(CudaQuestions& questions) : driver(questions.driver), questions_(questions) {}

  Status issue(const Transfer& transfer) override;
  Status issue_labelled(const Transfer& transfer) override;
  bool kernel_ready(Size pieces, bool at_any_cost) override {
    return kernel_.ready(questions_.current_context(), pieces, at_any_cost);
  }
  bool kernel_reaches(const Record& allocation) override;
  Status issue_strided(const Transfer& transfer) override {
    return kernel_.launch(questions_.current_context(), transfer, handle_of(transfer.stream));
  }

  std::optional<Visit> enter(const Stream& stream) override;
  void leave(const Visit& visit) override;
  Handle context_for(const Place& place) override;
  Status push_context(Handle context) override;
  void pop_context() override;
  void forget_context(Handle context) override { kernel_.forget(context); }

  Address allocate_scratch(Staging staging, Size bytes) override;
  Handle create_stream() override;
  Handle create_event() override;
  Status record(Handle event, const Stream& stream) override;
  Status wait(const Stream& stream, Handle event) override;
  bool has_passed(Handle event) override;
  Status synchronize(const Stream& stream) override { return driver.cuStreamSynchronize(handle_of(stream)); }
  Status synchronize_context() override { return driver.cuCtxSynchronize(); }
  bool hold_for_graph(const Stream& stream, std::atomic<bool>& held) override;

  const Driver& driver;

 private:
  CudaQuestions& questions_;
  StridedKernel kernel_{driver};
};

struct Cuda : OnePerProcess<Cuda> {
  explicit Cuda(Runtime&);

  const Driver driver;
  CudaQuestions questions{driver};
  CudaActions actions{questions};
  Backend backend;
};

}  // namespace memguard::cuda
