// The two calls that every allocator's hook feeds. They may be made under the allocator's lock: they call
// neither it nor a driver.
#pragma once

#include <string_view>
#include <utility>

#include "interpose/process/runtime.h"

namespace memguard::pools {

// False until the first GPU call too, since there can be no pool before it.
bool blocks_are_on();

// Unlike a Scope, this lets in a call from within a wrapper: a block that went unseen could leave an ended
// one in its place.
template <class Work>
[[gnu::always_inline]] inline void in_pool(Address address, const Work& work) {
  ThreadState* thread = t_thread;
  if (thread == nullptr) [[unlikely]] {
    if (!blocks_are_on()) return;
    thread = attach_thread();
  }
  if (!thread->follows_work || !thread->table->may_have_block(address)) return;
  const bool was_inside = std::exchange(thread->inside, true);
  shielded_lightly(
      *thread, [&]() __attribute__((always_inline)) {
        work(*thread, thread->runtime->stacks.site(thread->stacks, 0));
      });
  thread->inside = was_inside;
}

// It adds the site, and whether a stream is being captured.
[[gnu::always_inline]] inline void block_made(NewBlock block) {
  in_pool(
      block.address, [&](ThreadState & thread, StackId site) __attribute__((always_inline)) {
        block.made = site;
        block.captured = thread.runtime->open_captures.load(std::memory_order_relaxed) > 0;
        if (thread.table->make_block(block)) thread.blocks.add();
      });
}

[[gnu::always_inline]] inline void block_ended(Address address) {
  in_pool(
      address, [&](ThreadState & thread, StackId site)
                   __attribute__((always_inline)) { thread.table->end_block(address, site); });
}

// For the summary: why a framework's blocks were not seen in full. Empty if they were, or if it had none.
std::string_view pytorch_note(Runtime& runtime);
std::string_view cupy_note();

}  // namespace memguard::pools
