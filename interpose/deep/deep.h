// Where the level `deep` joins the calls that the other levels follow too. Use these within a Scope,
// shielded.
#pragma once

#include "analysis/order/schedule.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard::deep {

// A command that the driver has just taken.
struct Queued {
  Stream handle;
  StreamState& stream;
  Tick tick = 0;
  Issuer issuer;
  const AccessList& accesses;
  std::shared_ptr<const std::vector<KernelNode>> nodes;  // of a graph
};

// Whether that vendor's allocations get red zones.
bool pads(Runtime& runtime, Library& library);

// `stream` is the allocation's own, if it is stream-ordered.
void made(ThreadState& thread, Library& library, const Record& record, const Stream& stream);
void before_free(ThreadState& thread, Library& library, Address address, const Stream& stream,
                 const Issuer& issuer);
void queued(ThreadState& thread, Library& library, const Queued& work);
// The program may have learned that some work is done.
void waited(ThreadState& thread, Library& library);

}  // namespace memguard::deep
