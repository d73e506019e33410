// Sums up a table's records by site as they change, so that peaks, growth and a timeline need no search.
#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "analysis/core/record.h"

namespace memguard {

class Ledger {
 public:
  static constexpr size_t kMostSamples = 64;

  // What an account is kept for. `external` memory has none, so that kind stands for what pools have cached.
  struct Site {
    static constexpr Kind kCachedKind = Kind::external;
    StackId made = kNoStack;
    int16_t device = kNoDevice;  // none for host memory
    Kind kind = kCachedKind;

    std::string_view kind_name() const { return kind == kCachedKind ? "cached" : name(kind); }
    auto operator<=>(const Site&) const =
        default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it
  };
  struct Entry {
    Site site;
    uint64_t count = 0;
    Size bytes = 0;
    bool growing = false;
  };
  struct Device {
    Size bytes = 0;
    Size peak = 0;
    uint64_t peak_time = 0;
    uint64_t peaks = 0;  // how often the peak has risen
  };
  struct Sample {
    uint64_t time = 0;
    Size total = 0;
    std::vector<Entry> largest;
  };

  Ledger() = default;
  Ledger(Ledger&&) = default;  // accounts point to each other, so there is no copy

  // Either may be a record that holds nothing, such as an empty or an ended one.
  void change(const Record& before, const Record& after);
  // The same for a block, which is added or, with a `sign` of -1, removed.
  void change_block(StackId made, int16_t device, Size size, int sign);
  // Small ones come and go too often to read the clock each time. False if this one needs change_block().
  [[gnu::always_inline]] bool add_usual_block(StackId made, int16_t device, Size size) {
    if (made >= sites_with_blocks_ || blocks_by_site_[made]->ordinal != device || size >= kMiB ||
        additions_ % 1024 == 0)
      return false;
    add(*blocks_by_site_[made], size, 1);
    return true;
  }
  [[gnu::always_inline]] bool remove_usual_block(StackId made, int16_t device, Size size) {
    if (blocks_by_site_[made]->ordinal != device || size >= kMiB) return false;
    add(*blocks_by_site_[made], size, -1);
    return true;
  }

  // `asking` has the names of a place whose allocation has just failed.
  std::vector<Entry> entries(std::span<const StackId> asking = {}) const;
  std::vector<Entry> entries_at_peak(int device) const;
  // The host's is under kNoDevice.
  const std::map<int, Device>& devices() const { return devices_; }
  // The last is the present.
  std::vector<Sample> samples() const;
  // What was never freed, and ended with its context. Each record stands for `references` of them.
  const std::map<Site, Record>& lost_to_resets() const { return lost_; }

 private:
  struct Amount {
    int64_t count = 0;
    int64_t bytes = 0;
  };
  struct alignas(64) Account {
    Device* device = nullptr;
    uint64_t peak = 0;
    Amount now;
    int64_t high = 0;
    int16_t ordinal = kNoDevice;
    Amount at_peak;  // saved at the first change after a peak
    // A rise is a new high, and is dated by the number of additions so far.
    uint64_t rises = 0;
    uint64_t first_rise = 0;
    uint64_t last_rise = 0;
  };
  struct Hash {
    size_t operator()(const Site& site) const noexcept {
      return site.made + (size_t{static_cast<uint16_t>(site.device)} << 32) +
             (static_cast<size_t>(site.kind) << 48);
    }
  };

  Account& account(const Site& site);
  [[gnu::always_inline]] void add(Account& own, Size size, int sign) {
    if (own.peak != own.device->peaks) [[unlikely]] {
      own.peak = own.device->peaks;
      own.at_peak = own.now;
    }
    own.now.count += sign;
    own.now.bytes = static_cast<int64_t>(own.now.bytes + size * sign);
    if (sign < 0) return;
    ++additions_;
    if (own.now.bytes <= own.high) return;
    own.high = own.now.bytes;
    own.last_rise = additions_;
    if (own.rises++ == 0) own.first_rise = additions_;
  }
  void book(const Record& record, int sign);
  template <class AmountOf>
  std::vector<Entry> entries_by(const AmountOf& amount_of, bool has_gone_on) const;
  bool is_growing(const Account& account, uint64_t live, bool has_gone_on) const;
  void advance_to(uint64_t time);
  Sample sample() const;

  static Account no_account_;
  std::vector<Account*> blocks_by_site_;
  size_t sites_with_blocks_ = 0;  // its size
  uint64_t additions_ = 0;
  uint64_t newest_account_ = 0;  // the additions before it was opened
  // That for what is cached counts whole pools, and their blocks are taken off when it is read.
  std::unordered_map<Site, Account, Hash> accounts_;
  std::map<int, Device> devices_;
  std::map<Site, Record> lost_;
  uint64_t last_change_ = 0;
  unsigned period_bits_ = 4;  // there is a sample for each period of 2^this microseconds with a change in it
  std::vector<Sample> samples_;
};

}  // namespace memguard
