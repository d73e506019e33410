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

uint64_t microseconds() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1'000'000 + now.tv_nsec / 1000;
}

}  // namespace

constinit Ledger::Account Ledger::no_account_{.ordinal = INT16_MIN};

Ledger::Account& Ledger::account(const Site& site) {
  const auto [entry, is_new] = accounts_.try_emplace(site);
  if (is_new) newest_account_ = additions_;
  Account& found = entry->second;
  found.device = &devices_[site.device];
  found.ordinal = site.device;
  return found;
}

void Ledger::change_block(StackId made, int16_t device, Size size, int sign) {
  advance_to(microseconds());
  if (made >= blocks_by_site_.size()) blocks_by_site_.resize(made + 1, &no_account_);
  sites_with_blocks_ = blocks_by_site_.size();
  blocks_by_site_[made] = &account({made, device, Kind::block});
  add(*blocks_by_site_[made], size, sign);
}

void Ledger::change(const Record& before, const Record& after) {
  const bool held = holds_memory(before);
  const bool holds = holds_memory(after);
  if (held == holds && (!held || (before.size == after.size && site_of(before) == site_of(after) &&
                                  before.has(trait::kPool) == after.has(trait::kPool))))
    return;
  advance_to(microseconds());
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
  Account& own =
      account(record.kind != Kind::block && record.has(trait::kPool) ? Site{.device = site.device} : site);
  add(own, record.size, sign);
  if (record.kind == Kind::block) return;
  Device& device = *own.device;
  device.bytes += record.size * sign;
  if (device.bytes > device.peak) device = {device.bytes, device.bytes, last_change_, device.peaks + 1};
}

// A leak has kept rising until now. Weights rise in one go, with little freed meanwhile, and then the program
// goes on to other lines.
bool Ledger::is_growing(const Account& account, uint64_t live, bool has_gone_on) const {
  constexpr uint64_t kFewestRises = 3;
  constexpr uint64_t kFreesInAStep = 4;
  const uint64_t span = account.last_rise - account.first_rise;
  return account.rises >= kFewestRises && account.now.bytes >= account.high / 4 * 3 &&
         additions_ - account.last_rise <= span / 2 &&
         (span >= live + kFreesInAStep * account.rises ||
          !(has_gone_on || newest_account_ >= account.last_rise));
}

template <class AmountOf>
std::vector<Ledger::Entry> Ledger::entries_by(const AmountOf& amount_of, bool has_gone_on) const {
  std::map<int, Size> in_blocks;
  uint64_t live = 0;
  for (const auto& [site, account] : accounts_) {
    if (site.kind == Kind::block) in_blocks[site.device] += amount_of(account).bytes;
    live += account.now.count;
  }
  std::vector<Entry> found;
  for (const auto& [site, account] : accounts_) {
    const Amount amount = amount_of(account);
    const bool cached = site.kind == Site::kCachedKind;
    const Size bytes = amount.bytes - (cached ? in_blocks[site.device] : 0);
    if (static_cast<int64_t>(bytes) > 0)
      found.push_back({site, static_cast<uint64_t>(amount.count), bytes,
                       !cached && is_growing(account, live, has_gone_on)});
  }
  return found;
}

std::vector<Ledger::Entry> Ledger::entries(std::span<const StackId> asking) const {
  const auto is_asking = [&](const auto& entry) { return std::ranges::count(asking, entry.first.made) != 0; };
  return entries_by([](const Account& account) { return account.now; },
                    !asking.empty() && std::ranges::none_of(accounts_, is_asking));
}

std::vector<Ledger::Entry> Ledger::entries_at_peak(int device) const {
  std::vector<Entry> found = entries_by(
      [&](const Account& account) {
        if (account.ordinal != device) return Amount{};
        return account.peak == account.device->peaks ? account.at_peak : account.now;
      },
      false);
  for (Entry& entry : found) entry.growing = false;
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
