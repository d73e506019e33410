// The calls that every allocator's hook feeds. They may be made under the allocator's lock: they never call
// it, and only a fill or a failure calls the driver.
#pragma once

#include <string_view>
#include <utility>

#include "interpose/process/runtime.h"

namespace memguard::pools {

// False until the first GPU call too, since there can be no pool before it.
bool blocks_are_on();

// These two are for any block. They take its site unless they are given one, and the first adds whether a
// stream is being captured.
void any_block_made(NewBlock block);
void any_block_ended(Address address, StackId site);

// Whether `work` has dealt with the block. If it was tried, `site` is the call's.
template <class Work>
[[gnu::always_inline]] inline bool if_usual(StackId& site, const Work& work) {
  ThreadState* thread = t_thread;
  if (thread == nullptr || thread->inside || !thread->has_usual_blocks) return false;
  thread->inside = true;
  if (thread->stacks.takes_sites) site = site_of_call(*thread, 0);
  const bool done = work(*thread);
  thread->inside = false;
  return done;
}

[[gnu::always_inline]] inline void block_made(NewBlock block) {
  const auto make = [&](ThreadState & thread) __attribute__((always_inline)) {
    if (thread.runtime->open_captures.load(std::memory_order_relaxed) != 0 ||
        !thread.table->make_usual_block(block))
      return false;
    thread.blocks.add();
    return true;
  };
  if (!if_usual(block.made, make))
    any_block_made({block.address, block.size, block.stream, block.made, block.slack, block.tensor});
}

[[gnu::always_inline]] inline void block_ended(Address address) {
  StackId site = kNoStack;
  const auto end = [&](ThreadState & thread) __attribute__((always_inline)) {
    return thread.table->end_usual_block(address, site);
  };
  if (!if_usual(site, end)) any_block_ended(address, site);
}

// For the block that has just been made, if nothing but that stream's work can have a use for its bytes.
void fill_block(Range bytes, Handle stream);
[[gnu::always_inline]] inline void may_fill(const NewBlock& block) {
  if (t_thread != nullptr && t_thread->deep) fill_block(Range::of(block.address, block.size), block.stream);
}

// The allocator is about to raise its error for a lack of memory. `what` is static text.
void block_refused(std::string_view what, int device, Size size);

// For the summary: why a framework's blocks were not seen in full. Empty if they were, or if it had none.
std::string_view pytorch_note(Runtime& runtime);
std::string_view cupy_note();

}  // namespace memguard::pools
