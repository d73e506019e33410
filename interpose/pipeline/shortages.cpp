#include "interpose/pipeline/shortages.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/explain/holders.h"
#include "analysis/memory/shared/layout.h"

namespace memguard {
namespace {

constexpr size_t kMostHolders = 16;
constexpr size_t kMostNeighbours = 16;

std::string uuid_of(Backend& backend, int device) {
  const auto uuid = backend.questions.uuid(device);
  return uuid ? fmt::format("{:02x}", fmt::join(*uuid, "")) : "";
}

// Ordinals differ between processes that see different devices, so they count only where a UUID is missing.
std::vector<Shortage::Neighbour> neighbours_on(int device, const std::string& uuid, const ProcessInfo& self) {
  std::vector<Shortage::Neighbour> found;
  for (const TableFile& file : list_tables()) {
    if (!file.alive || file.name.ends_with(fmt::format("{:x}", self.run))) continue;
    try {
      const Snapshot other = read_snapshot(file.name);
      Size bytes = 0;
      const Ledger ledger = ledger_of(other);
      for (const auto& [ordinal, there] : ledger.devices()) {
        const std::string theirs = other.uuid_of(ordinal);
        if (uuid.empty() || theirs.empty() ? ordinal == device : uuid == theirs) bytes += there.bytes;
      }
      if (bytes != 0 && other.run != self.run)
        found.push_back({static_cast<uint64_t>(other.pid), other.rank, other.program, bytes});
    } catch (const TableError&) {
      continue;  // it has just exited, or is a newer release's
    }
  }
  std::ranges::sort(found, std::greater(), &Shortage::Neighbour::bytes);
  found.resize(std::min(found.size(), kMostNeighbours));
  return found;
}

}  // namespace

void log_shortage(CallSite site, Backend& backend, const Record& asked) {
  Runtime& runtime = *site.thread().runtime;
  if (asked.kind == Kind::reservation) return;  // that wants addresses, and not memory
  const std::optional<ShortageLabel> label = runtime.shortages.count(runtime.stacks.site_of(site.stack()));
  if (!label || !runtime.log.is_wanted()) return;

  const int current = backend.questions.device_of({});
  const int device = is_host(asked.kind) ? kNoDevice : asked.kind == Kind::handle ? asked.device : current;
  const StackSource stacks = [&](StackId id) { return runtime.stacks.unresolved(id); };
  Shortage shortage{.call = std::string(site.call()),
                    .requested = asked.size,
                    .stack = runtime.stacks.resolved(site.stack())};
  std::vector<Ledger::Entry> entries = runtime.table.view().ledger().entries();
  std::erase_if(entries, [&](const Ledger::Entry& entry) { return entry.site.device != device; });
  for (const Ledger::Entry& entry : entries) shortage.held += entry.bytes;
  shortage.holders = holders_of(std::move(entries), stacks, kMostHolders);
  if (device != kNoDevice) {
    shortage.device = device;
    shortage.others = neighbours_on(device, uuid_of(backend, device), runtime.process);
  }
  // No vendor promises that the question leaves a capture alone.
  const bool may_ask = device != kNoDevice && device == current && runtime.open_captures == 0;
  if (const auto room = may_ask ? backend.questions.room() : std::nullopt) {
    shortage.free = room->free;
    shortage.total = room->total;
  }
  runtime.log.record(memory_record(runtime.log.origin(), *label, shortage, usage_of(runtime.table, stacks)));
}

void publish_device(Runtime& runtime, Backend& backend, int device) {
  const DeviceMask bit = mask_of(device);
  if (device == kNoDevice || (runtime.published_devices.load(std::memory_order_relaxed) & bit) != 0 ||
      (runtime.published_devices.fetch_or(bit) & bit) != 0)
    return;
  if (const std::string uuid = uuid_of(backend, device); !uuid.empty())
    runtime.table.publish_number(concat(layout::kDeviceNumber, uuid), device);
}

}  // namespace memguard
