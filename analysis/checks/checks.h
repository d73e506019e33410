// The checks that the rows of the rule table name. Each answers for one side of one use, and changes nothing.
// A fault of a whole transfer is given for the side that it blames, and one of a whole operation for the
// destination.
#pragma once

#include "analysis/checks/subject.h"

namespace memguard {

using Found = std::optional<Verdict>;

// Bytes that are not there, as far as the table knows. `found` receives what lies under a side that starts in
// a mapping.
Found missing_bytes(const Table::View& table, const Transfer& transfer, Side side, Survey* found = nullptr);
Found overlapping(const Table::View& table, const Transfer& transfer);
// Unmapped pages of a registration that the driver would use for that side; null if there are none.
const Unmap* stale_part_under(const Table::View& table, const Transfer& transfer, Side side);
// The 2D copy that a linear one with an ignored pitch meant.
Transfer with_pitch(const Table::View& table, const Transfer& transfer);

namespace check {

// missing_bytes.cpp
Found missing_bytes(const Subject& subject, Side side);
Found outside_heap_block(const Subject& subject, Side side);

// block_bounds.cpp
Found outside_block(const Subject& subject, Side side);

// wrong_data.cpp
Found ignored_pitch(const Subject& subject, Side side);
Found stale_registration(const Subject& subject, Side side);
Found overlap(const Subject& subject, Side side);
Found base_taken_for_host(const Subject& subject, Side side);
Found orphaned_import(const Subject& subject, Side side);
Found staging_asked_for(const Subject& subject, Side side);

// rejections.cpp
Found bad_pitch(const Subject& subject, Side side);
Found leaves_range(const Subject& subject, Side side);
Found leaves_variable(const Subject& subject, Side side);
Found wrong_label(const Subject& subject, Side side);
Found split_registration(const Subject& subject, Side side);
Found peer_unreachable(const Subject& subject, Side side);
Found no_right_here(const Subject& subject, Side side);
Found sparse_span(const Subject& subject, Side side);
Found unsupported_batch(const Subject& subject, Side side);

// queued_work.cpp
Found stale_argument(const Subject& subject, Side side);
Found hazard(const Subject& subject, Side side);
Found kernel_access(const Subject& subject, Side side);

// other_calls.cpp
Found second_free(const Subject& subject, Side side);
Found second_unmap(const Subject& subject, Side side);
Found rejected_free(const Subject& subject, Side side);
Found rejected_mapping(const Subject& subject, Side side);
Found cpu_on_device(const Subject& subject, Side side);
Found cpu_out_of_bounds(const Subject& subject, Side side);
Found driver_error(const Subject& subject, Side side);

}  // namespace check
}  // namespace memguard
