// The handlers' part for calls that copy or fill. Call these within a Scope.
#pragma once

#include <vector>

#include "interpose/calls/commands/submission.h"
#include "interpose/calls/commands/usual_command.h"

namespace memguard {

// For a transfer that the fast path has not cleared, or that the driver has `answered` with an error.
Status guard_transfer(ThreadState& thread, const Route& route, const Transfer& transfer,
                      std::optional<Status> answered, FunctionRef<Status()> forward);
// A linear copy or fill of device memory. `from` is 0 unless that is device memory too.
UsualCommand::Place append_copy(ThreadState& thread, const Route& route, Handle stream, bool blocking,
                                Address to, Address from, Size size);
// Puts any other transfer in the order of its stream. `forward` judges its bytes.
Status submit_transfer(ThreadState& thread, const Route& route, const Transfer& transfer,
                       const FunctionRef<Status()>& forward);
// For a copy or fill that is put into a graph by hand.
Status guard_node(ThreadState& thread, const Route& route, const Transfer& transfer,
                  FunctionRef<Status()> forward);

struct BatchEntry {
  Transfer transfer;
  bool read_source_now = false;
  bool doubtful = false;  // to be judged even if the fast path would clear it
};
// `entry_at` gives nothing for an entry that is malformed or that memguard cannot read; the whole call is
// then forwarded. `failed_index` may be null.
Status guard_batch(ThreadState& thread, const Route& route, const Stream& stream, size_t count,
                   FunctionRef<std::optional<BatchEntry>(size_t)> entry_at, FunctionRef<Status()> forward,
                   size_t* failed_index);

}  // namespace memguard
