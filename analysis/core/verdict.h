// What a check finds. A verdict is a plain value: wording it and acting on it are others' jobs.
#pragma once

#include <optional>

#include "analysis/core/rules.h"
#include "analysis/core/transfer.h"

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
  past_heap_block,
  heap_freed,
  // Calls that would succeed, with wrong data.
  intersects,
  linear_over_padding,
  staging_asked_for,
  exporter_freed,
  exporter_gone,
  pages_replaced,
  pages_gone,
  past_block,
  block_ended,
  captured_block_ended,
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
  // Calls that would crash a runtime.
  freed_twice,
  unmapped_twice,
  // Work that may run side by side.
  same_bytes,
  pointer_into_written,
  first_use,
  download_too_early,  // or so it seems, until the bytes have been compared
  ended_under_work,
  reused_under_work,
  source_changed,
  cpu_under_copy,
  missed_capture,
  // A kernel's own accesses.
  kernel_outside,
  kernel_on_freed,
  kernel_on_unwritten,
  // The CPU's accesses.
  cpu_on_device,
  cpu_after_fork,
  cpu_outside,
  cpu_overrun,
  store_dropped,
  unexplained,
};

struct Verdict {
  // As a reason for a rejection.
  enum class Weight : uint8_t {
    last_resort,  // it counts only if nothing else does
    sure,
    sole,  // the call has no single meaning, so nothing else can be said of it
  };

  Rule rule;
  Cause cause;
  Side side = Side::destination;
  Address address = 0;          // the first faulty byte
  std::optional<Record> owner;  // the range that the fault is about
  bool repairable = true;       // false where the rule has a repair, but not for this call
  bool fails = false;  // left as it is, the call fails or crashes; so no other repair can go around it
  Weight weight = Weight::sure;
};

// What the first byte of a side really is.
struct Place {
  enum class What : uint8_t { none, array, pageable, pinned, managed, device, nowhere };
  What what = What::none;  // `none` is the source of a fill
  int device = kNoDevice;
  std::optional<Record> record;
};
using Places = BothSides<Place>;

inline bool between_devices(const Places& places) {
  return places.source.what == Place::What::device && places.destination.what == Place::What::device &&
         places.source.device != places.destination.device && places.source.device != kNoDevice &&
         places.destination.device != kNoDevice;
}

// Of a fault that kills a context.
enum class FaultKind : uint8_t {
  bad_address,
  misaligned,
  assertion,
  trap,  // the vendors' code for any other failed launch too
  timeout,
  bad_code,  // an illegal instruction or jump, or a stack overflow
};

// Where the hardware says that it happened.
struct FaultPlace {
  Range bytes;  // a page, or one byte
  std::optional<Access> access;
  bool on_chip = false;  // an offset into shared or local memory
};

// The span that a runtime wants of a 2D or 3D transfer over mappings.
enum class SpanRule : uint8_t {
  mapped_from_base,  // CUDA: as many bytes as the rows span, counted from the base pointer, in adjacent
                     // mappings
  one_mapping,       // HIP: from the base pointer to the last row, in a single mapping
};

// How the vendors' runtimes differ.
struct VendorTraits {
  Vendor vendor;
  SpanRule span_rule;
  // A call that should fail may crash or go wrong instead, so reasons for a rejection are looked for before
  // every doubtful call.
  bool predicts = false;
  // Frees of pool memory and small uploads from pageable memory wait too, and so may any blocking copy.
  bool waits_readily = false;
  bool batches_need_own_stream = false;    // neither the legacy stream, nor one under capture
  bool has_marks = false;                  // a stream can write a word into host memory
  bool launches_block = false;             // as the user has asked of the runtime
  bool copies_ignore_page_rights = false;  // pinned pages can be closed to the CPU under a copy
};

}  // namespace memguard
