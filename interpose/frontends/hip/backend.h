// Answers the engine's questions about HIP, and carries out its plans. HIP has one context for each device.
#pragma once

#include "interpose/frontends/hip/library.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard::hip {

constexpr Handle context_of(int device) { return device < 0 ? 0 : static_cast<Handle>(device) + 1; }
int current_device();
StreamHandle handle_of(const Stream& stream);
// The capture's id, if the stream is being captured.
std::optional<uint64_t> capture_of(const Stream& stream);

bool any_capture_is_open();
// Clears `held` once the capture's graph and its executables are destroyed. Call within a Scope.
void hold_for_capture(uint64_t capture, std::atomic<bool>& held);
// Call outside a Scope, after the copy or fill has been accepted.
void note_if_captured(const Stream& stream, FunctionRef<Transfer()> transfer);

// The runtime moves a linear copy to a device that can do it, or sends it through the host. It gives
// everything else to the stream's own device, and a copy made by a 2D call counts as 2D even if it has one
// row.
constexpr bool needs_own_reach(const Transfer& transfer) {
  return transfer.is_fill() || transfer.source.pitch != 0 || transfer.destination.pitch != 0;
}

class HipQuestions final : public Questions {
 public:
  HipQuestions();

  // Whether a transfer that the fast path would clear may still name memory that its device cannot use.
  bool names_foreign_memory(ThreadState& thread, const Transfer& transfer);

  Located locate(Address address) override;
  std::optional<bool> any_device_may(Access access, Address address) override;
  // HIP's mapping calls do not check alignment, so it explains no rejection.
  Size granule(int) override { return 0; }
  std::optional<Room> room() override;
  std::optional<Uuid> uuid(int device) override;
  int device_of(const Stream& stream) override;
  bool is_capturing(const Stream& stream) override { return capture_of(stream).has_value(); }
  Handle current_context() override { return hip::context_of(current_device()); }
  Handle primary_context(int device) override { return hip::context_of(device); }
  Handle context_of(const Stream& stream) override { return hip::context_of(device_of(stream)); }
  std::string status_name(Status status) override;
  std::optional<bool> is_busy(const Stream& stream) override;
  std::optional<bool> is_ahead(Handle event) override;
  DeviceMask out_of_reach(const Transfer& transfer) override;
  bool would_fail(const Transfer& transfer, const Places& places, const Verdict& verdict) override;

 private:
  DeviceMask cut_off_from(int device) const;
  bool peer_copy_would_fail(const Transfer& transfer, const Places& places);

  std::vector<DeviceMask> cut_off_;  // for each device, those that it has no path to
  bool all_connected_ = true;
};

std::unique_ptr<Actions> make_actions(HipQuestions& questions);

struct Hip : OnePerProcess<Hip> {
  explicit Hip(Runtime&);

  HipQuestions questions;
  const std::unique_ptr<Actions> actions = make_actions(questions);
  Backend backend;
};

bool may_be_out_of_reach(ThreadState& thread, const Transfer& transfer);
inline bool doubts_reach(ThreadState& thread, const Transfer& transfer) {
  return needs_own_reach(transfer) && may_be_out_of_reach(thread, transfer);
}

}  // namespace memguard::hip
