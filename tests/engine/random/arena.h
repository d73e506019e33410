// A range of memory in which random rows are placed.
#pragma once

#include <optional>

#include "tests/engine/random/dice.h"
#include "tests/support/byte_model.h"

namespace memguard::test {

// Between copies every mapped byte of an arena is zero, so that a stray write stays to be found.
class Arena {
 public:
  static Arena dense(Label where, Address base, std::size_t size);
  static Arena reserved(std::size_t granules);

  void set_mapped(std::size_t granule, bool mapped);
  void remap_at_random(Dice& dice);
  bool is_clean() const;

  // Random pitches and offsets for the extent, inside the arena but perhaps not mapped.
  std::optional<Side> try_to_place(Dice& dice, const Extent& extent, bool three_d) const;
  bool contains(const Side& side, const Extent& extent) const;
  bool has_every_byte(const Side& side, const Extent& extent) const;
  bool spans_a_hole(const Side& side, const Extent& extent) const;

  // The mapped bytes in and near the rows of these sides, as (begin, end) pairs that do not touch.
  using Windows = std::vector<std::pair<Address, Address>>;
  Windows windows(const std::vector<Side>& sides, const Extent& extent) const;
  void clean(Address begin, Address end) const;

  Label where() const { return where_; }
  Address base() const { return base_; }
  std::size_t granules() const { return mapped_.size(); }

 private:
  Arena(Label where, Address base, std::size_t granules, bool mapped)
      : where_(where), base_(base), mapped_(granules, mapped) {}
  Address end() const { return base_ + granules() * kGranule; }
  std::size_t granule_of(Address address) const { return (address - base_) / kGranule; }

  Label where_;
  Address base_;
  std::vector<bool> mapped_;
};

}  // namespace memguard::test
