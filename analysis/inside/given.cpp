#include "analysis/inside/given.h"

#include "analysis/inside/sheet.h"

namespace memguard::inside {
namespace {

// Those that overlap become one.
void tidy(std::vector<GivenBlock>& blocks) {
  std::ranges::sort(blocks, {}, [](const GivenBlock& block) {
    return std::tuple(block.bytes.begin, block.argument.parameter, block.argument.within);
  });
  size_t kept = 0;
  for (const GivenBlock& block : blocks) {
    if (kept == 0 || blocks[kept - 1].bytes.end <= block.bytes.begin) {
      blocks[kept++] = block;
      continue;
    }
    GivenBlock& last = blocks[kept - 1];
    const Range both{last.bytes.begin, std::max(last.bytes.end, block.bytes.end)};
    const bool read_only = last.read_only && block.read_only;
    if (block.bytes.size() > last.bytes.size()) last = block;
    last.bytes = both;
    last.read_only = read_only;
  }
  // A block that is left out is still told from a stray one, by its word.
  blocks.resize(std::min<size_t>(kept, kMostBounds));
}

// A paged cache passes its base, whichever of its pages are mapped.
void add_mappings(const Table::View& table, const Record& reservation, ArgumentWord word,
                  std::vector<GivenBlock>& blocks) {
  constexpr size_t kMostWalked = 256;
  const size_t others = blocks.size();
  size_t walked = 0;
  for (auto cursor = table.seek(reservation.address);
       cursor && (*cursor).range.begin < reservation.range().end; cursor.advance()) {
    if (++walked > kMostWalked) {
      blocks.resize(others);
      return blocks.push_back({reservation.range(), reservation, word, false});
    }
    const Table::Entry entry = *cursor;
    if ((entry.flags & flag::kLive) == 0) continue;
    if (blocks.size() == others || blocks.back().bytes.end != entry.range.begin)
      blocks.push_back({entry.range, table.record(entry), word, false});
    blocks.back().bytes.end = entry.range.end;
    blocks.back().record.size = blocks.back().bytes.size();
  }
}

class Gatherer {
 public:
  Gatherer(const Table& table, bool being_captured) : table_(table), being_captured_(being_captured) {
    constexpr size_t kUsualWords = 16;
    stamps_.reserve(kUsualWords);
    given_.words.reserve(kUsualWords);
  }

  void add(ArgumentWord word) {
    // Fortran's arrays count from 1, so a pointer may lie one element before its block.
    constexpr Size kWidestElement = 16;
    if (word.value < kNullPageEnd || word.value >= kHighestPointer) return;
    if (word.value > UINT32_MAX) given_.words.push_back(word.value);
    if (!table_.may_hold(word.value) && !table_.may_hold(word.value - 1) &&
        !table_.may_hold(word.value + kWidestElement))
      return;
    const Stamp* stamp = table_.stamp_at(word.value);
    const bool is_start = stamp != nullptr && stamp->begin == word.value && !stamp->has(Stamp::kPool);
    take(stamp, word);
    if (is_start) return;
    const Address next = (word.value | (kWidestElement - 1)) + 1;
    if (const Stamp* after = table_.stamp_at(next); after != nullptr && after->begin == next)
      take(after, word);
    if (const Stamp* before = table_.stamp_at(word.value - 1); before != nullptr && before->end == word.value)
      take(before, word);
  }

  Given finish() && {
    constexpr Size kMargin = 256 * kGiB;  // for memory that is made while a graph lives
    const Table::View table = table_.view();
    given_.blocks.reserve(stamps_.size());
    for (const auto& [stamp, word] : stamps_) add_block(table, *stamp, word);
    tidy(given_.blocks);
    if (const Record* first = table.nearest(0))
      given_.known = {first->address - std::min(first->address, kMargin),
                      table.nearest(kLastAddress)->range().end + kMargin};
    return std::move(given_);
  }

 private:
  void take(const Stamp* stamp, ArgumentWord word) {
    if (stamp == nullptr || (stamp->has(Stamp::kPool) && !stamp->has(Stamp::kReplayed))) return;
    if (stamps_.empty() || stamps_.back().first != stamp) stamps_.emplace_back(stamp, word);
  }

  // Another thread may have ended it meanwhile.
  void add_block(const Table::View& table, const Stamp& stamp, ArgumentWord word) {
    if (!stamp.has(Stamp::kLive)) return;
    const bool on_device = !stamp.has(Stamp::kHost | Stamp::kManaged);
    const Record* range = table.live_at(stamp.begin);
    if (range != nullptr && range->kind == Kind::registration) given_.may_peek = false;
    if (stamp.has(Stamp::kBlock)) {
      const Record block = stamp.shared->record();
      const Stamp* pool = stamp.pool;
      if (pool->has(Stamp::kReplayed) && !being_captured_) return add_block(table, *pool, word);
      return given_.blocks.push_back({Range::of(block.address, block.size + block.width), block, word,
                                      !stamp.has(Stamp::kDisputed), on_device});
    }
    if (const Record* reservation = table.reservation_at(stamp.begin))
      return add_mappings(table, *reservation, word, given_.blocks);
    if (range == nullptr) return;
    const bool is_exact = !stamp.has(Stamp::kPool) && range->kind != Kind::external;
    given_.blocks.push_back({range->range(), *range, word, is_exact, is_exact && on_device});
  }

  const Table& table_;
  const bool being_captured_;
  std::vector<std::pair<const Stamp*, ArgumentWord>> stamps_;
  Given given_;
};

}  // namespace

const GivenBlock* Given::at(Address address) const {
  const auto found = std::partition_point(blocks.begin(), blocks.end(),
                                          [&](const GivenBlock& each) { return each.bytes.end <= address; });
  return found != blocks.end() && found->bytes.contains(address) ? &*found : nullptr;
}

// Which of them a launch has is not known, so none is held against its neighbour.
void Given::add(const Given& other) {
  blocks.insert(blocks.end(), other.blocks.begin(), other.blocks.end());
  tidy(blocks);
  for (GivenBlock& block : blocks) block.is_exact = false;
  words.insert(words.end(), other.words.begin(), other.words.end());
  may_peek = may_peek && other.may_peek;
}

Given given_to(const Kernel& kernel, const LaunchValues& values, const Table& table, bool being_captured) {
  Gatherer gatherer(table, being_captured);
  kernel.each_parameter(values, [&](uint16_t parameter, std::span<const std::byte> bytes) {
    for (size_t within = 0; within + sizeof(Address) <= bytes.size(); within += sizeof(Address))
      gatherer.add(
          {Kernel::value_at<Address>(bytes.data(), within), parameter, static_cast<uint16_t>(within)});
  });
  return std::move(gatherer).finish();
}

Given claimed_by(const Kernel& kernel, const LaunchValues& values, const Table& table) {
  Given given = given_to(kernel, values, table, false);
  std::vector<KernelArgument> arguments;
  kernel.read(values, arguments);
  std::vector<GivenBlock> claimed;
  for (const KernelArgument& argument : arguments) {
    const GivenBlock* whole = given.at(argument.address);
    if (whole == nullptr || argument.size == 0) continue;
    const ArgumentSlot& slot = kernel.slot(argument.slot);
    GivenBlock& block = claimed.emplace_back(*whole);
    block.argument = {argument.address, slot.parameter, slot.within};
    block.read_only = slot.role == Role::read || slot.role == Role::const_pointer;
    if (slot.role <= Role::write && !slot.at_least)
      block.bytes = Range::of(argument.address, argument.size).clipped_to(whole->bytes);
  }
  tidy(claimed);
  given.blocks = std::move(claimed);
  return given;
}

}  // namespace memguard::inside
