#include "interpose/pipeline/imports.h"

#include <sys/mman.h>

#include <cstring>

#include "analysis/core/text/text.h"
#include "analysis/memory/shared/snapshot.h"
#include "interpose/util/own_memory.h"

namespace memguard {

// A mapping of another process's table. It outlasts the table's name, which a clean exit removes.
class Imports::Exporter {
 public:
  Exporter(std::string name, int pid) : name_(std::move(name)), pid_(pid) {
    const TableDescriptor table(name_);
    void* memory = table.problem().empty() ? mmap(nullptr, table.size(), PROT_READ, MAP_SHARED, table.fd(), 0)
                                           : MAP_FAILED;
    if (memory != MAP_FAILED) bytes_ = {static_cast<const std::byte*>(memory), table.size()};
  }
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter() {
    if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
  }

  int pid() const { return pid_; }
  bool covers(Size slot_offset) const { return slot_offset + sizeof(layout::Slot) <= bytes_.size(); }

  // Nothing if it was being written.
  std::optional<Record> record_at(Size slot_offset) const {
    const auto slot = read<layout::Slot>(slot_offset);
    return slot.checksum == layout::checksum(slot.record) ? std::optional(slot.record) : std::nullopt;
  }

  // A kill leaves no mark in the table, and asking the kernel is too slow for every copy.
  bool gone() {
    constexpr std::chrono::microseconds kInterval{200};
    const auto now = std::chrono::steady_clock::now();
    dead_ = dead_ || read<uint32_t>(offsetof(layout::Header, exited)) != 0;
    if (!dead_ && now - asked_at_ >= kInterval) {
      asked_at_ = now;
      const TableDescriptor table(name_);
      dead_ = table.problem().empty() && !table.owner_is_alive();
    }
    return dead_;
  }

  // Follows the table's growth, and copies through the kernel, in case the file is shorter than its header
  // claims.
  Snapshot snapshot() {
    const auto used = std::min<Size>(read<uint64_t>(offsetof(layout::Header, used)), kLargestRead);
    if (used > bytes_.size()) {
      void* grown = mremap(const_cast<std::byte*>(bytes_.data()), bytes_.size(), used, MREMAP_MAYMOVE);
      if (grown != MAP_FAILED) bytes_ = {static_cast<const std::byte*>(grown), used};
    }
    std::vector<std::byte> copy(bytes_.size());
    for (size_t at = 0; at < copy.size() &&
                        copy_without_fault(&copy[at], &bytes_[at], std::min<size_t>(4096, copy.size() - at));)
      at += 4096;
    try {
      return parse_snapshot(copy);
    } catch (const TableError&) {
      return {};
    }
  }

 private:
  static constexpr Size kLargestRead = 1024 * kMiB;

  template <class T>
  T read(Size offset) const {
    T value;
    std::memcpy(&value, &bytes_[offset], sizeof value);
    return value;
  }

  std::string name_;
  int pid_;
  std::span<const std::byte> bytes_;
  bool dead_ = false;
  std::chrono::steady_clock::time_point asked_at_;
};

uint64_t digest_of_ipc_handle(std::span<const std::byte> handle) {
  uint64_t digest = 0xcbf29ce484222325;  // FNV-1a, which every build computes alike
  for (const std::byte byte : handle) digest = (digest ^ std::to_integer<uint64_t>(byte)) * 0x100000001b3;
  return digest | 1;
}

Imports& Imports::of(Runtime& runtime) {
  static constinit PerProcess<Imports> imports;
  return imports.get(runtime);
}

void Imports::opened(Address address, uint64_t digest) {
  const std::lock_guard lock(mutex_);
  if (const auto known = links_.find(address); known != links_.end()) {
    if (known->second.exported.handle == digest) return;
    links_.erase(known);
  }
  const std::optional<ExportFinder::Found> found = finder_.find(digest);
  if (!found) return;
  std::erase_if(exporters_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Exporter> exporter = exporters_[found->table].lock();
  if (!exporter || !exporter->covers(found->slot_offset))
    exporters_[found->table] = exporter = std::make_shared<Exporter>(found->table, found->pid);
  if (exporter->covers(found->slot_offset)) links_[address] = {exporter, found->slot_offset, found->record};
}

void Imports::closed(Address address) {
  const std::lock_guard lock(mutex_);
  links_.erase(address);
}

std::optional<Cause> Imports::orphaned(const Record& import) {
  const std::lock_guard lock(mutex_);
  const auto found = links_.find(import.address);
  if (found == links_.end() || found->second.exported.handle != import.handle) return std::nullopt;
  const Link& link = found->second;
  const std::optional<Record> now = link.exporter->record_at(link.slot_offset);
  if (now && (now->serial != link.exported.serial || !now->live())) return Cause::exporter_freed;
  return link.exporter->gone() ? std::optional(Cause::exporter_gone) : std::nullopt;
}

void Imports::explain(Finding& finding, const Record& import) {
  std::unique_lock lock(mutex_);
  const auto found = links_.find(import.address);
  if (found == links_.end()) return;
  const Link link = found->second;
  Snapshot snapshot = link.exporter->snapshot();
  const std::optional<Record> now = link.exporter->record_at(link.slot_offset);
  lock.unlock();

  // The slot may have been recycled since the free.
  Record theirs = now && now->serial == link.exported.serial ? *now : link.exported;
  if (now && now->serial != link.exported.serial) theirs.state = State::freed;
  theirs.made = runtime_.stacks.adopt(snapshot.stacks[theirs.made]);
  theirs.ended = runtime_.stacks.adopt(snapshot.stacks[theirs.ended]);
  const std::string process = "pid " + std::to_string(link.exporter->pid());
  finding.say(theirs.live()
                  ? "The exporter, " + process + ", " + (snapshot.exited ? "has exited" : "has died") +
                        " and taken the " + range_text(theirs) + " along."
                  : "In the exporter, " + process + ", the " + range_text(theirs) + ' ' +
                        std::string(ending_text(theirs)) + '.');
  finding.cite(theirs, std::nullopt, link.exporter->pid());
}

}  // namespace memguard
