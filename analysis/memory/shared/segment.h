// The memory behind a table: shared while that can be had, private after.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "analysis/core/options/options.h"
#include "analysis/core/process.h"
#include "analysis/memory/shared/layout.h"

namespace memguard {

// Not thread-safe: the table's lock covers it.
class Segment {
 public:
  using Warn = std::function<void(const std::string&)>;

  Segment(const ProcessInfo& process, TablePlace place, Warn warn);
  ~Segment();

  // Adds a block that never moves, filled from `content`, or with zeros if that is null.
  void* append(layout::BlockType type, size_t size, const void* content);
  void note_change() {
    std::atomic_ref(header_->generation).store(header_->generation + 1, std::memory_order_release);
  }
  // Tells importers that this record, which lies in a slot, now has an IPC handle.
  void note_export(uint64_t digest, const Record& record);
  // Marks a clean exit and removes the name. The memory stays usable.
  void remove();

 private:
  class Store;

  void publish(size_t size);

  std::unique_ptr<Store> store_;
  layout::Header* header_;
  layout::Exports* exports_ = nullptr;
  std::byte* next_;  // in the newest extent
  size_t room_;
};

}  // namespace memguard
