#include "analysis/memory/ledger.h"

#include <algorithm>
#include <ctime>
#include <utility>

namespace memguard {
namespace {

constexpr size_t kMostSitesInSample = 32;

// Imports and registrations are someone else's memory, and a physical handle counts where it is mapped.
bool holds_memory(const Record& record) {
  return record.live() && (record.kind == Kind::block || record.kind == Kind::mapping ||
                           (is_allocation(record.kind) && record.kind != Kind::import));
}

Ledger::Site site_of(const Record& record) {
  return {record.made, is_host(record.kind) ? int16_t{kNoDevice} : record.device, record.kind};
}

// Blocks come and go in nanoseconds, so they get the cheap clock.
uint64_t microseconds(Kind kind) {
  timespec now{};
  clock_gettime(kind == Kind::block ? CLOCK_REALTIME_COARSE : CLOCK_REALTIME, &now);
  return now.tv_sec * 1'000'000 + now.tv_nsec / 1000;
}

}  // namespace

void Ledger::Account::add(Amount amount) {
  if (std::exchange(peak, device->peaks) != device->peaks) at_peak = now;
  now.count += amount.count;
  now.bytes = static_cast<int64_t>(static_cast<Size>(now.bytes) + amount.bytes);
}

Ledger::Account& Ledger::account(const Site& site) {
  Account& found = accounts_[site];
  if (found.device == nullptr) [[unlikely]] {
    found.device = &devices_[site.device];
    if (site.kind == Kind::block) found.cached = &account({.device = site.device});
  }
  return found;
}

void Ledger::change(const Record& before, const Record& after) {
  const bool held = holds_memory(before);
  const bool holds = holds_memory(after);
  if (held == holds && (!held || (before.size == after.size && site_of(before) == site_of(after) &&
                                  before.has(trait::kPool) == after.has(trait::kPool))))
    return;
  advance_to(microseconds(held ? before.kind : after.kind));
  if (held) book(before, -1);
  if (holds) book(after, 1);
  if (held && after.state == State::reset) {
    const Record none{.address = before.address, .made = before.made, .kind = before.kind};
    Record& lost = lost_.try_emplace(site_of(before), none).first->second;
    ++lost.references;
    lost.size += before.size;
  }
}

void Ledger::book(const Record& record, int sign) {
  const Site site = site_of(record);
  const auto bytes = static_cast<int64_t>(record.size * sign);
  Account& own =
      account(record.kind != Kind::block && record.has(trait::kPool) ? Site{.device = site.device} : site);
  own.add({sign, bytes});
  additions_ += sign > 0;
  if (own.now.bytes > own.high) {
    own.high = own.now.bytes;
    own.last_rise = additions_;
    if (own.rises++ == 0) own.first_rise = additions_;
  }
  if (own.cached != nullptr) return own.cached->add({0, static_cast<int64_t>(record.size * -sign)});

  Device& device = *own.device;
  device.bytes += bytes;
  if (device.bytes > device.peak) device = {device.bytes, device.bytes, last_change_, device.peaks + 1};
}

// Weights rose long ago, and a step's buffers rose only in the first step. A leak has kept rising until now.
bool Ledger::is_growing(const Account& account) const {
  constexpr uint64_t kFewestRises = 3;
  return account.rises >= kFewestRises && account.now.bytes >= account.high / 4 * 3 &&
         additions_ - account.last_rise <= (account.last_rise - account.first_rise) / 2;
}

std::vector<Ledger::Entry> Ledger::entries() const {
  std::vector<Entry> found;
  for (const auto& [site, account] : accounts_) {
    if (account.now.bytes <= 0) continue;
    found.push_back({site, static_cast<uint64_t>(account.now.count), static_cast<Size>(account.now.bytes),
                     site.kind != Site::kCachedKind && is_growing(account)});
  }
  return found;
}

std::vector<Ledger::Entry> Ledger::entries_at_peak(int device) const {
  std::vector<Entry> found;
  for (const auto& [site, account] : accounts_) {
    const Amount amount = account.peak == account.device->peaks ? account.at_peak : account.now;
    if (site.device == device && amount.bytes > 0)
      found.push_back({site, static_cast<uint64_t>(amount.count), static_cast<Size>(amount.bytes)});
  }
  return found;
}

// A period's sample is taken when a later period's first change comes, so it is the state that lasted.
void Ledger::advance_to(uint64_t time) {
  if (time <= last_change_) return;
  if (last_change_ != 0 && time >> period_bits_ != last_change_ >> period_bits_) {
    samples_.push_back(sample());
    while (samples_.size() >= kMostSamples) {
      ++period_bits_;
      const auto kept = std::unique(
          samples_.rbegin(), samples_.rend(),
          [&](const Sample& a, const Sample& b) { return a.time >> period_bits_ == b.time >> period_bits_; });
      samples_.erase(samples_.begin(), kept.base());
    }
  }
  last_change_ = time;
}

Ledger::Sample Ledger::sample() const {
  Sample taken{last_change_};
  for (const auto& [ordinal, device] : devices_) taken.total += ordinal != kNoDevice ? device.bytes : 0;
  std::vector<Entry> all = entries();
  std::erase_if(all, [](const Entry& entry) { return entry.site.device == kNoDevice; });
  taken.largest.resize(std::min(all.size(), kMostSitesInSample));
  std::ranges::partial_sort_copy(all, taken.largest, std::greater(), &Entry::bytes, &Entry::bytes);
  return taken;
}

std::vector<Ledger::Sample> Ledger::samples() const {
  std::vector<Sample> all = samples_;
  if (last_change_ != 0) all.push_back(sample());
  return all;
}

}  // namespace memguard
