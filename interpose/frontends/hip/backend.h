// Answers the engine's questions about HIP, and carries out its plans. HIP has one context for each device.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "interpose/frontends/hip/library.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard::hip {

constexpr Handle context_of(int device) { return device < 0 ? 0 : static_cast<Handle>(device) + 1; }
int current_device();
StreamHandle handle_of(const Stream& stream);
// The capture's id, if the stream is being captured.
std::optional<uint64_t> capture_of(const Stream& stream);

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
  int device_of(const Stream& stream) override;
  bool is_capturing(const Stream& stream) override { return capture_of(stream).has_value(); }
  Handle current_context() override { return context_of(current_device()); }
  Handle primary_context(int device) override { return context_of(device); }
  std::string status_name(Status status) override;
  DeviceMask out_of_reach(const Transfer& transfer) override;
  bool would_fail(const Transfer& transfer, const Places& places, const Verdict& verdict) override;

 private:
  DeviceMask cut_off_from(int device) const;
  bool peer_copy_would_fail(const Transfer& transfer, const Places& places);

  std::vector<DeviceMask> cut_off_;  // for each device, those that it has no path to
  bool all_connected_ = true;
};

class HipActions final : public Actions {
 public:
  explicit HipActions(HipQuestions& questions) : questions_(questions) {}

  Status refuse(const Verdict& verdict) override;
  void between_calls(FunctionRef<void()> work) override { keep_last_error(work); }
  Status issue(const Transfer& transfer) override;

  std::optional<Visit> enter(const Stream& stream) override;
  void leave(const Visit& visit) override;
  Handle context_for(const Place& place) override;
  Status push_context(Handle context) override;
  void pop_context() override;

  Address allocate_scratch(Staging staging, Size bytes) override;
  Handle create_stream() override;
  Handle create_event() override;
  Status record(Handle event, const Stream& stream) override;
  Status wait(const Stream& stream, Handle event) override;
  bool has_passed(Handle event) override;
  Status synchronize(const Stream& stream) override;
  Status synchronize_context() override;
  bool hold_for_graph(const Stream& stream, std::atomic<bool>& held) override;
  void forget_context(Handle context) override;

 private:
  // Lets one device do a fill in the order of another's stream.
  struct Detour {
    Stream lane;
    Handle started = 0;
    Handle finished = 0;
  };

  Status fill_by_detour(const Transfer& fill, int worker, int owner);

  HipQuestions& questions_;
  std::mutex detours_mutex_;
  std::map<std::pair<int, int>, Detour> detours_;  // by the stream's device and the memory's
};

struct Hip : OnePerProcess<Hip> {
  explicit Hip(Runtime&);

  HipQuestions questions;
  HipActions actions{questions};
  Backend backend;
};

bool may_be_out_of_reach(ThreadState& thread, const Transfer& transfer);
inline bool doubts_reach(ThreadState& thread, const Transfer& transfer) {
  return needs_own_reach(transfer) && may_be_out_of_reach(thread, transfer);
}

}  // namespace memguard::hip
