// What judging finds. A verdict is a plain value: wording it and acting on it are others' jobs.
#pragma once

#include <optional>

#include "analysis/rules.h"
#include "analysis/transfer.h"

namespace memguard {

// The way in which a rule is broken.
enum class Cause : uint8_t {
  // Bytes that are not there.
  size_overflow,
  null_pointer,
  past_allocation,
  past_reservation,
  nowhere,          // starts in no range that the table knows
  host_unreadable,  // runs into host pages that are not there
  hole,
  no_right,
  no_right_here,  // another device has the right, but not the current one
  freed,
  // Calls that would succeed, with wrong data.
  intersects,
  linear_over_padding,
  staging_asked_for,
  exporter_freed,
  exporter_gone,
  // Calls that a runtime rejects.
  row_exceeds_pitch,
  rows_exceed_slice,
  misaligned_fill,
  hole_in_span,
  base_in_hole,
  across_mappings,
  leaves_registration,
  writes_past_registration,
  labelled_backwards,
  host_named_device,
  pointer_slot,  // host memory named as device memory, which holds a device pointer
  no_peer_path,
  out_of_reach,  // the device that is to do the work has no path to one side
  batch_on_legacy_stream,
  batch_under_capture,
  unexplained,
};

struct Verdict {
  Rule rule;
  Cause cause;
  Side side = Side::destination;
  Address address = 0;          // the first faulty byte
  std::optional<Record> owner;  // the range that the fault is about
  bool repairable = true;       // false where the rule has a repair, but not for this call
  bool last_resort = false;     // explains a rejection only if nothing else does
};

// What the first byte of a side really is.
struct Place {
  enum class What : uint8_t { none, array, pageable, pinned, managed, device, nowhere };
  What what = What::none;  // `none` is the source of a fill
  int device = kNoDevice;
  std::optional<Record> record;
};
using Places = BothSides<Place>;

// The span that a runtime wants of a 2D or 3D transfer over mappings.
enum class SpanRule : uint8_t {
  mapped_from_base,  // CUDA: as many bytes as the rows span, counted from the base pointer, in adjacent
                     // mappings
  one_mapping,       // HIP: from the base pointer to the last row, in a single mapping
};

}  // namespace memguard
