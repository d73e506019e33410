// The faults that kill a context.
#pragma once

#include "interpose/attach/entry_point.h"
#include "interpose/process/runtime.h"

namespace memguard {

// Any wrapper may pass on its result, within a Scope. Only a context's first fault is a finding. A launch
// that has blocked, and returned its own fault, gives the key of its stream.
void notice_fault(const CallSite& site, Library& library, Status status, uint64_t returned_on = 0);
// The context has ended, and its handle may come back as another's.
void forget_fault(Runtime& runtime, Handle context);

}  // namespace memguard
