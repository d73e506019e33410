// The rules for copies and fills, in the order of judgement. They only read the table, and call no driver.
#pragma once

#include <vector>

#include "analysis/state/runs.h"
#include "analysis/verdict.h"

namespace memguard {

// First: bytes that are not there, as far as the table knows. Confirm the verdict before refusing the call.
// `found` receives what lies under a side that starts in a mapping.
std::optional<Verdict> missing_bytes(const Table::View& table, const Transfer& transfer, Side side,
                                     Survey* found = nullptr);

// Second: what would succeed with wrong data, or crash though every byte is there.
std::optional<Verdict> ignored_pitch(const Table::View& table, const Transfer& transfer);
std::optional<Verdict> overlapping(const Table::View& table, const Transfer& transfer);
std::optional<Verdict> base_taken_for_host(const Table::View& table, const Transfer& transfer);
// The 2D copy that a linear one with an ignored pitch meant.
Transfer with_pitch(const Table::View& table, const Transfer& transfer);

// Looks at the process's own memory without faulting.
class HostMemory {
 public:
  virtual ~HostMemory() = default;
  // The first named byte within `part` that lacks the right.
  virtual std::optional<Address> first_without(Access access, const Rows& rows, Range part) const = 0;
  virtual bool all_bytes_equal(const Rows& rows) const = 0;
  virtual std::optional<Address> pointer_at(Address address) const = 0;
};

struct Circumstances {
  Places places;
  SpanRule span_rule = SpanRule::mapped_from_base;
  int current_device = kNoDevice;
  DeviceMask out_of_reach = 0;  // devices that it must use for this call, and has no path to
};

// Third: every reason for which a runtime might reject the call, the strongest first.
std::vector<Verdict> obstacles(const Table::View& table, const Transfer& transfer,
                               const Circumstances& circumstances, const HostMemory& host);

inline bool between_devices(const Places& places) {
  return places.source.what == Place::What::device && places.destination.what == Place::What::device &&
         places.source.device != places.destination.device && places.source.device != kNoDevice &&
         places.destination.device != kNoDevice;
}

}  // namespace memguard
