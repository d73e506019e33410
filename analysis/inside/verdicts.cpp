#include "analysis/inside/verdicts.h"

#include "analysis/core/text/text.h"
#include "analysis/order/kernels/fault.h"

namespace memguard::inside {
namespace {

// Allocators leave less than this between neighbours.
constexpr Size kRounding = 512;
// A driver maps small allocations in slabs of this size.
constexpr Size kSlab = 2 * kMiB;

Size distance(Range bytes, Address address) {
  return address < bytes.begin ? bytes.begin - address : address < bytes.end ? 0 : address - bytes.end + 1;
}

bool are_neighbours(Range a, Range b) {
  return !a.intersects(b) && (a.end <= b.begin ? b.begin - a.end : a.begin - b.end) < kRounding;
}

// Judges one byte that an instruction has used outside its launch's blocks.
class Stray {
 public:
  Stray(const Given& given, const Answer& answer, const Surroundings& around, const Sighting& sighting,
        Address address)
      : given_(given), answer_(answer), around_(around), sighting_(sighting), address_(address) {
    fault_ = {.tag = sighting.tag, .deeds = sighting.deeds};
    find_meant();
  }

  std::optional<AccessFault> judge() && {
    if (given_.at(address_) != nullptr || !is_at_fault()) return std::nullopt;
    if (fault_.cause == Cause::kernel_outside && !has_touched() && fault_.wrapped_element == 0) weigh_meant();
    fault_.bytes = sighting_.outside;
    if (const auto& meant = fault_.meant) {
      fault_.bytes =
          fault_.bytes.clipped_to(address_ < meant->bytes.begin ? Range{0, meant->bytes.begin}
                                                                : Range{meant->bytes.end, kLastAddress});
    }
    return std::move(fault_);
  }

 private:
  // The block that a wrapped offset leads back to; or else the nearest that the instruction has touched, or
  // any.
  void find_meant() {
    const GivenBlock* best = nullptr;
    for (size_t i = 0; i < given_.blocks.size(); ++i) {
      const GivenBlock& block = given_.blocks[i];
      fault_.wrapped_element = wrapped_element(
          {.bytes = block.bytes, .address = block.argument.value, .how = MemoryAccess::How::pointer},
          Range::of(address_, 1));
      const bool touched = has_touched() && (i == sighting_.lowest->block || i == sighting_.highest->block);
      if (fault_.wrapped_element != 0 ||
          (touched == has_touched() &&
           (best == nullptr || distance(block.bytes, address_) < distance(best->bytes, address_))))
        best = &block;
      if (fault_.wrapped_element != 0) break;
    }
    if (best != nullptr) fault_.meant = *best;
  }

  // For an instruction that has touched no given block.
  void weigh_meant() {
    if (given_.blocks.size() > 1 && !has_left_a_block()) fault_.tie = AccessFault::Tie::nearest;
    const Table::View table = around_.table.view();
    for (const Address value : answer_.loaded) {
      std::optional<Record> owner = table.blocks_at(value, around_.moment).then;
      if (!owner) owner = table.ranges_at(value, around_.moment).then;
      if (!owner || owner->has(trait::kPool) || owner->range().contains(address_) ||
          given_.at(value) != nullptr ||
          (fault_.meant && distance(fault_.meant->bytes, address_) <= distance(owner->range(), address_)))
        continue;
      fault_.meant = {owner->range(), *owner};
      fault_.tie = AccessFault::Tie::loaded;
    }
  }

  bool has_touched() const { return sighting_.lowest && sighting_.highest; }
  // Whether the access looks like one that was meant for a given block. `there` is what it has hit.
  bool has_left_a_block(Range there) const {
    return has_touched() || fault_.wrapped_element != 0 ||
           std::ranges::any_of(given_.blocks,
                               [&](const GivenBlock& block) { return are_neighbours(block.bytes, there); });
  }
  bool has_left_a_block() const { return has_left_a_block(Range::of(address_, 1)); }

  // What lay there before the tensor did is beside the point.
  bool is_in_padding() const {
    return fault_.meant && fault_.meant->record.has(trait::kTensor) && address_ >= fault_.meant->bytes.end &&
           address_ / kRounding == (fault_.meant->bytes.end - 1) / kRounding;
  }

  // A value that leads to a given block says nothing of what else is, or was, at that address.
  bool leads_to(std::span<const Address> values, Range bytes) const {
    return std::ranges::any_of(
        values, [&](Address value) { return bytes.contains(value) && given_.at(value) == nullptr; });
  }
  bool is_named(Range bytes) const {
    return leads_to(given_.words, bytes) || leads_to(answer_.loaded, bytes) ||
           leads_to(around_.constants.values, bytes);
  }
  bool may_be_found(Range bytes) const {
    return is_named(bytes) || !answer_.loaded_all || !around_.constants.all || !given_.known.contains(bytes);
  }
  bool has_word_in(Range bytes) const {
    return std::ranges::any_of(given_.words, [&](Address word) { return bytes.contains(word); });
  }

  bool is_at_fault() {
    const Tenants ranges = around_.table.view().ranges_at(address_, around_.moment);
    if (ranges.forgotten) return false;
    if (!ranges.then) return !may_be_meant(ranges.later) && is_unowned_fault(ranges);
    if (ranges.then->kind == Kind::external) return false;
    return ranges.then->has(trait::kPool) ? is_pool_fault(*ranges.then) : is_live_fault(*ranges.then);
  }

  // A kernel that runs for long may be told of memory that is made after its launch.
  bool may_be_meant(const std::optional<Record>& later) const {
    return later && (later->kind == Kind::external || may_be_found(later->range()));
  }

  // A captured pointer may lead to a larger allocation by now, and a paged cache to more pages.
  bool is_live_fault(const Record& owner) {
    const std::optional<Record> reservation =
        owner.kind == Kind::mapping ? copy_of(around_.table.view().reservation_at(address_)) : std::nullopt;
    const Range reached = reservation ? reservation->range() : owner.range();
    fault_.there = owner;
    return !may_be_found(reached) && !has_word_in(reached) && has_left_a_block(owner.range());
  }

  bool is_pool_fault(const Record& pool) {
    if (const Stamp* stamp = around_.table.stamp_at(address_)) {
      const Stamp* whole = stamp->has(Stamp::kBlock) ? static_cast<Stamp*>(stamp->pool) : stamp;
      // A graph's blocks have changed hands since its capture.
      if (whole != nullptr && whole->has(Stamp::kReplayed))
        return !may_be_found(whole->range()) && has_left_a_block();
    }
    const Tenants blocks = around_.table.view().blocks_at(address_, around_.moment);
    if (blocks.then) {
      // An arena's first block has the address of the whole.
      const bool is_given_whole =
          !blocks.then->has(trait::kTensor) && std::ranges::count(given_.words, pool.address) != 0;
      return !blocks.then->has(trait::kUnjudged) && !is_given_whole && is_live_fault(*blocks.then);
    }
    if (blocks.forgotten || may_be_meant(blocks.later)) return false;
    fault_.there = pool;
    if (blocks.before && !is_in_padding() && (is_named(blocks.before->range()) || !has_left_a_block()))
      return is_on_freed(*blocks.before);
    return true;
  }

  // The driver may have taken any free address for itself, and does not tell of all that it has.
  bool is_unowned_fault(const Tenants& ranges) {
    const std::optional<Record>& freed = ranges.before;
    const bool is_given_freed = freed && leads_to(given_.words, freed->range());
    const bool has_faulted =
        around_.fault && (around_.fault->empty() ? has_left_a_block() || (freed && is_named(freed->range()))
                                                 : around_.fault->intersects(sighting_.outside));
    const std::optional<Record> nearest = copy_of(around_.table.view().nearest(address_));
    const auto shares_slab = [&](const Record& other) {
      return is_allocation(other.kind) && other.address / kSlab <= address_ / kSlab &&
             address_ / kSlab <= (other.range().end - 1) / kSlab;
    };
    const bool is_sure =
        address_ < kNullPageEnd || has_faulted || is_given_freed || fault_.wrapped_element != 0 ||
        (freed && freed->kind == Kind::pool && is_named(freed->range())) ||
        (nearest && shares_slab(*nearest)) ||
        (fault_.meant &&
         (shares_slab(fault_.meant->record) ||
          (has_touched() && fault_.meant->is_exact && fault_.meant->record.kind != Kind::registration &&
           distance(fault_.meant->bytes, address_) <= kRounding)));
    if (!is_sure || around_.is_drivers(address_)) return false;
    if (freed && (is_named(freed->range()) || !has_left_a_block())) return is_on_freed(*freed);
    fault_.there = freed;
    return true;
  }

  bool is_on_freed(const Record& freed) {
    fault_.cause = Cause::kernel_on_freed;
    fault_.there = freed;
    fault_.meant.reset();
    fault_.wrapped_element = 0;
    return true;
  }

  const Given& given_;
  const Answer& answer_;
  const Surroundings& around_;
  const Sighting& sighting_;
  const Address address_;
  AccessFault fault_;
};

// Only the first and the last byte are known to have been used. One that has hit a neighbour says more.
std::optional<AccessFault> judge_outside(const Given& given, const Answer& answer, const Surroundings& around,
                                         const Sighting& sighting) {
  const auto has_hit_neighbour = [](const std::optional<AccessFault>& fault) {
    return fault && fault->there && fault->there->live() && !fault->there->has(trait::kPool);
  };
  std::optional<AccessFault> first = Stray(given, answer, around, sighting, sighting.outside.begin).judge();
  if (has_hit_neighbour(first)) return first;
  std::optional<AccessFault> last = Stray(given, answer, around, sighting, sighting.outside.end - 1).judge();
  return !first || (has_hit_neighbour(last) && first->cause == last->cause) ? last : first;
}

// It uses one given block to its end, and only the start of the next. A kernel that joins two arrays does the
// same, so the launch must have another use for the second: its end, or to read or write it where it does not
// the first.
std::optional<AccessFault> judge_crossing(const Given& given, const Answer& answer,
                                          const Sighting& sighting) {
  if (!sighting.lowest || !sighting.highest || sighting.lowest->block + 1 != sighting.highest->block ||
      (sighting.deeds & kAtStart) == 0)
    return std::nullopt;
  const GivenBlock& left = given.blocks[sighting.lowest->block];
  const GivenBlock& right = given.blocks[sighting.highest->block];
  const uint32_t other_uses =
      answer.deeds[sighting.highest->block] & ~(answer.deeds[sighting.lowest->block] & (kReads | kWrites));
  if (left.bytes.end != right.bytes.begin || sighting.lowest->bytes != left.bytes.size() ||
      sighting.highest->bytes >= right.bytes.size() || other_uses == 0)
    return std::nullopt;
  return AccessFault{.tag = sighting.tag,
                     .deeds = sighting.deeds,
                     .bytes = Range::of(right.bytes.begin, sighting.highest->bytes),
                     .end_is_rough = sighting.highest->bytes > kExactReach,
                     .meant = left,
                     .there = right.record};
}

}  // namespace

std::vector<AccessFault> judge(const Given& given, const Answer& answer, const Surroundings& around) {
  std::vector<AccessFault> faults;
  for (const Sighting& sighting : answer.sightings) {
    std::optional<AccessFault> fault =
        sighting.outside.empty() ? std::nullopt : judge_outside(given, answer, around, sighting);
    if (!fault) fault = judge_crossing(given, answer, sighting);
    if (fault) faults.push_back(*fault);
    const GivenBlock* block =
        sighting.unwritten && !answer.moved_fill ? given.at(*sighting.unwritten) : nullptr;
    // What it reads of a neighbour is part of the overrun.
    if (block == nullptr || (fault && fault->bytes.intersects(block->bytes))) continue;
    faults.push_back({.cause = Cause::kernel_on_unwritten,
                      .tag = sighting.tag,
                      .deeds = sighting.deeds,
                      .bytes = Range::of(*sighting.unwritten, sizeof kUnwritten),
                      .meant = *block});
  }
  return faults;
}

void add_by_line(std::vector<AccessFault>& faults, AccessFault fault) {
  const auto first = std::ranges::find_if(faults, [&](const AccessFault& other) {
    return other.cause == fault.cause && other.line.site == fault.line.site;
  });
  if (first == faults.end()) return faults.push_back(std::move(fault));
  const auto side_of = [](const AccessFault& each) {
    return std::tuple(each.meant->bytes.begin, each.bytes.begin < each.meant->bytes.begin,
                      each.deeds & (kReads | kWrites));
  };
  if (!first->meant || !fault.meant || side_of(*first) != side_of(fault)) return;
  first->bytes = {std::min(first->bytes.begin, fault.bytes.begin),
                  std::max(first->bytes.end, fault.bytes.end)};
  first->end_is_rough = first->end_is_rough || fault.end_is_rough;
}

std::string departure(const Given& claimed, const Answer& answer, const Table& table) {
  for (const Sighting& sighting : answer.sightings) {
    if (sighting.outside.empty()) continue;
    // A module's own variables need no row.
    const std::optional<Record> there = copy_of(table.view().live_at(sighting.outside.begin));
    if (there && there->kind != Kind::external)
      return concat("uses ", hex_text(sighting.outside.begin), " to ", hex_text(sighting.outside.end),
                    " beyond its row");
  }
  for (size_t i = 0; i < claimed.blocks.size(); ++i) {
    if (claimed.blocks[i].read_only && (answer.deeds[i] & kWrites) != 0)
      return concat("writes parameter ", claimed.blocks[i].argument.parameter, ", which its row only reads");
  }
  return {};
}

}  // namespace memguard::inside
