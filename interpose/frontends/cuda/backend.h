// The engine's backend for the CUDA driver.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "interpose/frontends/cuda/assert_text.h"
#include "interpose/frontends/cuda/driver.h"
#include "interpose/frontends/cuda/fault_place.h"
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
  void set_owner(Handle green, Handle owner);  // an owner of 0 forgets it
  std::vector<Handle> green_contexts_of(Handle owner);
  // memguard's own memory may have the addresses that the program has just freed. To locate() it is not
  // there.
  void note_scratch(Address base, bool is_live);

  Located locate(Address address) override;
  std::optional<bool> any_device_may(Access access, Address address) override;
  Size granule(int device) override;
  std::optional<Room> room() override;
  std::optional<Uuid> uuid(int device) override;
  int device_of(const Stream& stream) override;
  bool is_capturing(const Stream& stream) override;
  Handle current_context() override;
  Handle primary_context(int device) override;
  Handle context_of(const Stream& stream) override;
  Handle owner_of(Handle context) override;
  std::string status_name(Status status) override;
  bool always_synchronizes(Address address) override;
  std::optional<bool> is_busy(const Stream& stream) override;
  std::optional<bool> is_ahead(Handle event) override;
  std::optional<FaultPlace> fault_place() override { return take_fault_place(); }
  std::optional<FailedAssert> failed_assert() override { return take_failed_assert(); }
  bool would_fail(const Transfer&, const Places&, const Verdict& verdict) override {
    return verdict.rule == Rule::sparse_span;
  }

  const Driver& driver;

 private:
  uint64_t number_of(Address address) const;
  bool is_scratch(Address base);

  std::atomic<int> device_count_{0};
  std::atomic<bool> any_green_{false};
  std::mutex green_mutex_;
  std::map<Handle, Handle> owners_;
  std::mutex scratch_mutex_;
  std::map<Address, uint64_t> scratch_;  // with the driver's number, which tells it from a later allocation
};

std::unique_ptr<Actions> make_actions(CudaQuestions& questions);

struct Cuda : OnePerProcess<Cuda> {
  explicit Cuda(Runtime&);

  const Driver driver;
  CudaQuestions questions{driver};
  const std::unique_ptr<Actions> actions = make_actions(questions);
  Backend backend;
};

}  // namespace memguard::cuda
