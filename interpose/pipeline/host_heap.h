// The blocks of malloc and new, where libmemguard-heap.so is preloaded.
#pragma once

#include "interpose/heap/interface.h"
#include "interpose/process/runtime.h"

namespace memguard {

class HostHeap : public OnePerProcess<HostHeap> {
 public:
  explicit HostHeap(Runtime& runtime);

  // Says once if there are no blocks to be had.
  void warn_if_absent();
  std::optional<Record> block_at(Address address, bool with_sites) const;
  // If the range is a block's, freeing that makes the registration stale.
  void registered(Range range) const;

 private:
  StackId stack_of(const heap::Callers& callers) const;

  Runtime& runtime_;
  const heap::Interface* heap_ = nullptr;
  std::atomic<bool> must_warn_{false};
};

}  // namespace memguard
