// ipc-orphan: follows imported memory back to its exporter's table, which it only reads.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "analysis/explain/finding.h"
#include "analysis/memory/shared/export_finder.h"
#include "interpose/process/runtime.h"

namespace memguard {

// Stands for an IPC handle in both processes' tables. Never 0.
uint64_t digest_of_ipc_handle(std::span<const std::byte> handle);

class Imports {
 public:
  static Imports& of(Runtime& runtime);
  explicit Imports(Runtime& runtime) : runtime_(runtime), finder_(runtime.process.run) {}

  // Looks for the exporter. One that does not run memguard, or shares no /dev/shm with us, is never judged.
  void opened(Address address, uint64_t digest);
  // After its last close.
  void closed(Address address);

  // `exporter_freed`, `exporter_gone`, or nothing.
  std::optional<Cause> orphaned(const Record& import);
  // Names the exporter, and where it made and freed the memory.
  void explain(Finding& finding, const Record& import);

 private:
  class Exporter;
  struct Link {
    std::shared_ptr<Exporter> exporter;
    Size slot_offset = 0;
    Record exported;
  };

  Runtime& runtime_;
  std::mutex mutex_;
  ExportFinder finder_;
  std::map<Address, Link> links_;
  std::map<std::string, std::weak_ptr<Exporter>> exporters_;
};

}  // namespace memguard
