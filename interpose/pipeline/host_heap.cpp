#include "interpose/pipeline/host_heap.h"

#include <unistd.h>

#include "interpose/attach/loader.h"
#include "interpose/stacks/frame_rule.h"
#include "interpose/stacks/modules.h"

namespace memguard {

HostHeap::HostHeap(Runtime& runtime) : runtime_(runtime) {
  if (runtime.options.level < Level::deep) return;
  const auto* found = static_cast<const heap::Interface*>(find_export(MEMGUARD_HEAP_INTERFACE).address);
  must_warn_ = found == nullptr;
  if (found != nullptr && found->is_recording()) heap_ = found;
}

void HostHeap::warn_if_absent() {
  if (!must_warn_.exchange(false)) return;
  runtime_.log.warn(
      "libmemguard-heap.so is not preloaded, so copies are not held against the blocks of malloc and new. "
      "`memguard run --level deep` preloads it.");
}

StackId HostHeap::stack_of(const heap::Callers& callers) const {
  size_t count = callers[0] != 0 ? 1 : 0;
  while (count != 0 && count < callers.size() && callers[count] != 0 &&
         frame_rule_at(callers[count - 1]).form == FrameRule::from_bp)
    ++count;
  Stack stack = frames_at(std::span(callers).first(count));
  std::erase_if(stack, [](const Frame& frame) { return frame.module.ends_with("/libmemguard-heap.so"); });
  return runtime_.stacks.adopt(stack);
}

std::optional<Record> HostHeap::block_at(Address address, bool with_sites) const {
  heap::Block block;
  if (heap_ == nullptr || !heap_->find(address, block)) return std::nullopt;
  return Record{.address = block.bytes.begin,
                .size = block.bytes.size(),
                .serial = ~block.bytes.begin,  // that of no record in the table
                .made = with_sites ? stack_of(block.made) : kNoStack,
                .ended = with_sites ? stack_of(block.freed) : kNoStack,
                .kind = Kind::heap,
                .state = block.live ? State::live : State::freed};
}

// One that was rounded out to whole pages may be meant for the neighbours too, unless the block is so large
// that its pages go with it.
void HostHeap::registered(Range range) const {
  constexpr Size kOwnPages = 128 * kKiB;
  const std::optional<Record> block = block_at(range.begin + range.size() / 2, false);
  if (!block) return;
  const Size slack = block->size >= kOwnPages ? getpagesize() : 0;
  if (!Range{block->address - slack, block->range().end + slack}.contains(range)) return;
  heap_->listen(block->address, [](Range bytes, Address caller) {
    Runtime* runtime = Runtime::current();
    if (runtime != nullptr && runtime->table.may_be_registered(bytes))
      runtime->table.note_unmap({bytes, runtime->table.ticket(), caller});
  });
}

}  // namespace memguard
