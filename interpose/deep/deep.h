// Where the level `deep` joins the calls that the other levels follow too. Use these within a Scope,
// shielded. A launch also goes through the Inspector.
#pragma once

#include "analysis/order/schedule.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard::deep {

// A copy that the driver has just taken.
struct Queued {
  StreamState& stream;
  Tick tick = 0;
  Issuer issuer;
  const AccessList& accesses;
};

// `stream` is the allocation's own, if it is stream-ordered.
void made(ThreadState& thread, Library& library, const Record& record, const Stream& stream);
void before_free(ThreadState& thread, Address address);
void queued(ThreadState& thread, Library& library, const Queued& work);
// The program may have learned that some work is done. `whole_context` is what it has passed, if it has
// waited for all of a context.
void waited(ThreadState& thread, Library& library, const Clock* whole_context = nullptr);
// Before a call that may end it, and after one that has.
void context_ending(ThreadState& thread, Library& library, Handle context);
void context_ended(ThreadState& thread, Library& library, Handle context);

}  // namespace memguard::deep
