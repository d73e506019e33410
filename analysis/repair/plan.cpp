#include "analysis/repair/plan.h"

#include <algorithm>

#include "analysis/checks/checks.h"
#include "analysis/memory/shared/runs.h"

namespace memguard {
namespace {

// Cuts a transfer wherever a run ends on either side, into the fewest boxes of consecutive rows.
class Cutter {
 public:
  Cutter(const Table::View& table, const Transfer& transfer, SpanRule span_rule, unsigned chunk,
         std::vector<Step>& steps)
      : transfer_(simplified(transfer)),
        extent_(transfer_.extent),
        join_(span_rule == SpanRule::mapped_from_base),
        chunk_(chunk),
        steps_(steps) {
    for (const Side side : kSides) {
      if (!transfer_.addresses(side)) continue;
      const Rows rows(transfer_, side);
      sides_[side].emplace(Walk{rows, Runs(table, access_of(side), rows.span().end)});
    }
  }

  void run() {
    for (Size row = 0; row < extent_.rows();) {
      Size end = extent_.rows();
      for (const Side side : kSides) {
        if (auto& walk = sides_[side])
          end = std::min(end, walk->rows.count_before(walk->runs.end_from(walk->rows.start_of(row), join_)));
      }
      if (end > row) {
        add_rows(row, end);
        row = end;
      } else {
        add_row_in_parts(row++);
      }
    }
  }

 private:
  struct Walk {
    Rows rows;
    Runs runs;
  };

  void add(Offset offset, Extent extent) {
    if (!extent.empty()) steps_.push_back({part_of(transfer_, offset, extent), false, chunk_});
  }

  // The rest of a slice, whole slices, and the start of a slice.
  void add_rows(Size begin, Size end) {
    const Size height = extent_.height;
    const Offset from{0, begin % height, begin / height};
    const Offset to{0, end % height, end / height};
    if (from.z == to.z) return add(from, {extent_.width, to.y - from.y});
    if (from.y == to.y) {  // then the lower parts of the slices make one box, and the upper parts another
      add(from, {extent_.width, height - from.y, to.z - from.z});
      return add({0, 0, from.z + 1}, {extent_.width, to.y, to.z - from.z});
    }
    const Size first_whole = from.y == 0 ? from.z : from.z + 1;
    if (from.y != 0) add(from, {extent_.width, height - from.y});
    add({0, 0, first_whole}, {extent_.width, height, to.z - first_whole});
    add({0, 0, to.z}, {extent_.width, to.y});
  }

  // A single row may cross adjacent mappings, except in a HIP fill, but never the edge of a registration.
  void add_row_in_parts(Size row) {
    for (Size x = 0, width = 0; x < extent_.width; x += width) {
      width = extent_.width - x;
      for (const Side side : kSides) {
        auto& walk = sides_[side];
        const Address at = walk ? walk->rows.start_of(row) + x : 0;
        if (walk) width = std::min(width, walk->runs.end_from(at, join_ || !transfer_.is_fill()) - at);
      }
      add({x, row % extent_.height, row / extent_.height}, {width});
    }
  }

  Transfer transfer_;
  Extent extent_;
  bool join_;
  unsigned chunk_;
  std::vector<Step>& steps_;
  BothSides<std::optional<Walk>> sides_;
};

// Consecutive boxes of at most `limit` bytes: whole slices, else whole rows, else parts of a row.
std::vector<Transfer> chunks_of(const Transfer& transfer, Size limit) {
  const Extent& whole = transfer.extent;
  Extent most{std::min(whole.width, limit)};
  if (most.width == whole.width) most.height = std::min(whole.height, limit / whole.width);
  if (most.width == whole.width && most.height == whole.height) most.depth = limit / most.bytes();

  std::vector<Transfer> chunks;
  for (Size z = 0; z < whole.depth; z += most.depth) {
    for (Size y = 0; y < whole.height; y += most.height) {
      for (Size x = 0; x < whole.width; x += most.width) {
        const Extent extent{std::min(most.width, whole.width - x), std::min(most.height, whole.height - y),
                            std::min(most.depth, whole.depth - z)};
        chunks.push_back(part_of(transfer, {x, y, z}, extent));
      }
    }
  }
  return chunks;
}

// Both sides rise through memory in step. So a chunk that moves up can only land on later chunks, and one
// that moves down on earlier ones: at each boundary, the direction there says which of the two neighbours
// must be read first.
void order_like_memmove(std::vector<Transfer>& chunks) {
  auto run = chunks.begin();
  for (auto chunk = chunks.begin(); chunk != chunks.end();) {
    ++chunk;
    if (chunk != chunks.end() && chunk->destination.base > chunk->source.base) continue;
    std::reverse(run, chunk);
    run = chunk;
  }
}

void add_steps(const Table::View& table, const Method& method, const Step& whole, std::vector<Step>& steps) {
  const Transfer& transfer = whole.transfer;
  if (whole.strided) return steps.push_back({simplified(transfer), true, whole.chunk});
  const auto first = static_cast<ptrdiff_t>(steps.size());
  Cutter(table, transfer, method.span_rule, whole.chunk, steps).run();
  // Only the driver knows an array's size. Sending the far corner first lets it object before a byte has
  // moved.
  if (transfer.source.claim == Claim::array || transfer.destination.claim == Claim::array)
    std::reverse(steps.begin() + first, steps.end());
}

Plan staged(const Table::View& table, const Transfer& transfer, const Method& method, bool overlaps) {
  const bool halves = method.through_host;
  const Size limit = halves ? method.host_scratch / 2 : method.device_scratch;
  std::vector<Transfer> chunks = chunks_of(transfer, limit);
  if (overlaps) order_like_memmove(chunks);
  Plan plan{.staging = halves ? Staging::through_host : Staging::through_device};
  for (unsigned i = 0; i < chunks.size(); ++i) {
    const Extent& extent = chunks[i].extent;
    const Endpoint scratch{halves ? i % 2 * limit : 0, Claim::scratch, extent.width, extent.height};
    plan.scratch_bytes = std::max(plan.scratch_bytes, scratch.base + extent.bytes());
    for (const Side side : kSides) {
      Transfer leg = chunks[i];
      leg[other(side)] = scratch;
      leg[side].context = 0;
      add_steps(table, method, {leg, !halves && method.kernel[side], i}, plan.steps);
    }
  }
  return plan;
}

}  // namespace

std::string_view Step::name() const {
  if (strided) return "strided";
  if (transfer.is_fill()) return "fill";
  return transfer.source.claim == Claim::scratch || transfer.destination.claim == Claim::scratch ? "stage"
                                                                                                 : "copy";
}

Plan plan(const Table::View& table, const Transfer& transfer, const Method& method) {
  if (transfer.extent.empty()) return {};
  const Transfer simple = simplified(transfer);
  const bool overlaps = overlapping(table, simple).has_value();
  if (method.through_host || overlaps ||
      (!simple.is_fill() && method.kernel.source != method.kernel.destination))
    return staged(table, simple, method, overlaps);
  Plan direct;
  add_steps(table, method, {simple, method.kernel.destination}, direct.steps);
  return direct;
}

}  // namespace memguard
