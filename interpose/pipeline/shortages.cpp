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

// `backend` is null if no memory has been made yet.
void log_shortage(CallSite site, Backend* backend, int device, Size size) {
  ThreadState& thread = site.thread();
  Runtime& runtime = *thread.runtime;
  // An allocator that tries again does so from another place of its own, but for the same Python line.
  const StackId line = runtime.stacks.site(thread.stacks, 0);
  const std::optional<ShortageLabel> label =
      runtime.shortages.count(line != kNoStack ? line : runtime.stacks.site_of(site.stack()));
  if (!label || !runtime.log.is_wanted()) return;

  const StackSource stacks = [&](StackId id) { return runtime.stacks.unresolved(id); };
  Shortage shortage{
      .call = std::string(site.call()), .requested = size, .stack = runtime.stacks.resolved(site.stack())};
  // As an allocation would have had it, and as a block would.
  const std::array asking = {runtime.stacks.capture(thread.stacks, runtime.options.stack_depth), line};
  std::vector<Ledger::Entry> entries = runtime.table.view().ledger().entries(asking);
  std::erase_if(entries, [&](const Ledger::Entry& entry) { return entry.site.device != device; });
  for (const Ledger::Entry& entry : entries) shortage.held += entry.bytes;
  shortage.holders = holders_of(std::move(entries), stacks, kMostHolders);
  if (device != kNoDevice) {
    shortage.device = device;
    shortage.others =
        neighbours_on(device, backend != nullptr ? uuid_of(*backend, device) : "", runtime.process);
  }
  // No vendor promises that the question leaves a capture alone.
  const bool may_ask = device != kNoDevice && backend != nullptr && runtime.open_captures == 0 &&
                       device == backend->questions.device_of({});
  if (const auto room = may_ask ? backend->questions.room() : std::nullopt) {
    shortage.free = room->free;
    shortage.total = room->total;
  }
  runtime.log.record(memory_record(runtime.log.origin(), *label, shortage, usage_of(runtime.table, stacks)));
}

}  // namespace

void allocation_failed(CallSite site, Backend& backend, const Record& asked) {
  if (asked.kind == Kind::reservation) return;  // that wants addresses, and not memory
  site.thread().refused_size = asked.size;
  const int device = is_host(asked.kind)          ? kNoDevice
                     : asked.kind == Kind::handle ? asked.device
                                                  : backend.questions.device_of({});
  log_shortage(site, &backend, device, asked.size);
}

void pool_ran_short(CallSite site, int device, Size size) {
  // A size from a message has three digits.
  if (std::exchange(site.thread().refused_size, 0) < size - size / 100)
    log_shortage(site, site.thread().runtime->backend_of_memory, device, size);
}

void publish_device(Runtime& runtime, Backend& backend, int device) {
  const DeviceMask bit = mask_of(device);
  if (device == kNoDevice || (runtime.published_devices.load(std::memory_order_relaxed) & bit) != 0 ||
      (runtime.published_devices.fetch_or(bit) & bit) != 0)
    return;
  runtime.backend_of_memory = &backend;
  if (const std::string uuid = uuid_of(backend, device); !uuid.empty())
    runtime.table.publish_number(concat(layout::kDeviceNumber, uuid), device);
}

}  // namespace memguard
