// Copies between devices by way of pinned host memory.
#pragma once

#include "interpose/repair/scratch.h"

namespace memguard {

// The step's transfer on `stream`, with its scratch end at its real address in `block`.
Transfer placed(const Step& step, const ScratchBlock* block, const Stream& stream);

// Each device works in a lane of its own, so that one half of the block is filled while the other is emptied.
// The lanes start after what `stream` holds now, and `stream` goes on when both have finished.
Status relay(Actions& actions, const Plan& plan, const ScratchBlock& block,
             const BothSides<RelayLane*>& lanes, const Stream& stream);

}  // namespace memguard
