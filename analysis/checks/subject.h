// What a check is given.
#pragma once

#include "analysis/core/operation.h"
#include "analysis/core/verdict.h"
#include "analysis/memory/shared/runs.h"

namespace memguard {

// What only the driver, the host or another process can tell. Never ask while a view of the table exists.
class Outside {
 public:
  virtual ~Outside() = default;

  virtual Places places(const Transfer& transfer) = 0;
  virtual int device_of(const Stream& stream) = 0;
  // Devices whose memory the device that would carry out this transfer has no path to.
  virtual DeviceMask out_of_reach(const Transfer& transfer) = 0;
  // `exporter_freed`, `exporter_gone`, or nothing.
  virtual std::optional<Cause> orphaned(const Record& import) = 0;

  // The first named byte within `part` to which the host lacks the right.
  virtual std::optional<Address> first_without(Access access, const Rows& rows, Range part) = 0;
  virtual bool all_bytes_equal(const Rows& rows) = 0;
  virtual std::optional<Address> pointer_at(Address address) = 0;
  // The block of malloc or new that holds the address, or lately did.
  virtual std::optional<Record> heap_block(Address address, bool with_sites) = 0;
};

// One use of an operation, with what has been found out about it so far.
struct Subject {
  const Operation& operation;
  const Use& use;
  const Table& table;
  const VendorTraits& vendor;
  Outside& outside;
  Transfer transfer = use.transfer;  // or the 2D copy that a repair makes of it
  std::optional<Status> status;      // the driver's answer, once it has given one
  bool stages_peers = false;

  const Places& places() const {
    if (!known_places) known_places = outside.places(use.transfer);
    return *known_places;
  }

  // Kept so that neither another check nor the repair has to find them out again.
  mutable std::optional<Places> known_places;
  mutable BothSides<Survey> under;  // for a side that starts in a mapping
};

}  // namespace memguard
