// HIP does not tell truly what a copy node holds, so the copies of a graph are noted as they are captured.
#pragma once

#include "analysis/transfer.h"
#include "interpose/util/function_ref.h"

namespace memguard::hip {

bool any_capture_is_open();
// Call outside a Scope, after the copy or fill has been accepted.
void note_if_captured(const Stream& stream, FunctionRef<Transfer()> transfer);

}  // namespace memguard::hip
