// A B+ tree of disjoint ranges, with one writer at a time and readers that write nothing.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "analysis/core/address.h"

namespace memguard {

class RangeIndex {
  struct Node;

 public:
  // The one flag that the index knows.
  static constexpr uint32_t kLive = 1;

  struct Entry {
    Range range;
    uint32_t record = 0;
    uint32_t flags = 0;
  };

  // An entry stays as it was seen for as long as its stamp keeps its value.
  struct Sighting {
    Entry entry;  // empty if no range holds the address
    const std::atomic<uint32_t>* stamp = nullptr;
    uint32_t stamp_value = 0;
  };

  // Walks entries in order of address. Any change to the index invalidates it.
  class Cursor {
   public:
    explicit operator bool() const { return leaf_ != nullptr; }
    Entry operator*() const { return leaf_->entry(position_); }
    void advance() {
      if (++position_ < leaf_->count) return;
      leaf_ = leaf_->next;
      position_ = 0;
    }

   private:
    friend RangeIndex;
    const Node* leaf_ = nullptr;
    uint32_t position_ = 0;
  };

  RangeIndex();
  ~RangeIndex();

  // For any thread, at any time. False if a writer got in the way.
  bool try_find(Address address, Sighting& sighting) const;

  // The rest needs the writer's lock.
  Cursor seek(Address address) const;                     // the first entry that ends after `address`
  std::optional<Entry> last_from(Address address) const;  // the last entry that begins at or before `address`
  // The same two among live entries, however many others lie between.
  std::optional<Entry> next_live(Address address) const { return find_live(*root_, address, true); }
  std::optional<Entry> last_live(Address address) const { return find_live(*root_, address, false); }
  void put(const Entry& entry);  // replaces an entry with the same beginning; must overlap no other
  void replace(Address begin, const Entry& entry);  // as erase() and put(), but quicker; none may lie between
  void set_flags(const Cursor& cursor, uint32_t flags);  // leaves cursors valid
  void erase(Address begin);
  Size bytes() const;

 private:
  static constexpr uint32_t kFanout = 32;
  static constexpr size_t kMaxDepth = 16;
  static constexpr unsigned kStampBits = 12;

  // A word that a reader may load while the writer stores it. Acquire and release are free on x86-64, and
  // they order each access against the sequence number without a fence.
  template <class T>
  class Cell {
   public:
    Cell(T value = {}) : value_(value) {}
    Cell& operator=(T value) {
      value_.store(value, std::memory_order_release);
      return *this;
    }
    Cell& operator=(const Cell& other) { return *this = static_cast<T>(other); }
    operator T() const { return value_.load(std::memory_order_acquire); }

   private:
    std::atomic<T> value_;
  };

  // Nodes are never freed, and a leaf is always a leaf, so a reader that races the writer still follows real
  // nodes.
  struct alignas(64) Node {
    struct Value {
      Cell<uint64_t> target;  // in a leaf the range's end, otherwise the child
      Cell<uint64_t> detail;
    };
    bool leaf = false;
    // A search found no live entry under it, and none has come since. Then its children have the mark too.
    mutable bool none_live = false;
    Cell<uint32_t> count;
    Cell<Node*> previous;
    Cell<Node*> next;
    std::array<Cell<Address>, kFanout> keys;  // unused ones hold kLastAddress
    std::array<Value, kFanout> values;

    Entry entry(uint32_t position) const {
      const uint64_t detail = values[position].detail;
      return {{keys[position], values[position].target},
              static_cast<uint32_t>(detail),
              static_cast<uint32_t>(detail >> 32)};
    }
    Node* child(uint32_t position) const { return static_cast<Node*>(pointer_to(values[position].target)); }
    uint32_t position_of(Address address) const;
    void insert(uint32_t position, Address key, uint64_t target, uint64_t detail);
    void remove(uint32_t position);
  };

  class Change;

  // Memory for nodes.
  class Chunk {
   public:
    explicit Chunk(size_t bytes);
    std::span<Node> nodes() const { return {memory_.get(), count_}; }

   private:
    struct Free {
      void operator()(Node* nodes) const { std::free(nodes); }
    };
    std::unique_ptr<Node, Free> memory_;
    size_t count_;
  };

  template <bool kPrefetch>
  Cursor descend(Address address) const;
  Cursor floor(Address address) const;
  static std::optional<Entry> find_live(const Node& node, Address address, bool upward);
  void note_flags(const Node& leaf, Address begin, uint32_t flags);
  Node* new_node(bool leaf);
  void split_child(Node& parent, uint32_t position, Address key);
  void insert(const Entry& entry, uint64_t detail);
  static size_t stamp_index(Address begin) { return begin * 0x9e3779b97f4a7c15 >> (64 - kStampBits); }

  std::vector<Chunk> chunks_;
  mutable const Node* last_leaf_ = nullptr;  // the writer usually comes back to it
  size_t used_in_chunk_ = 0;
  std::array<Node*, 2> spare_{};         // emptied inner nodes and leaves, chained through `next`
  alignas(64) Cell<uint64_t> sequence_;  // odd during a change
  Cell<Node*> root_;
  alignas(64) std::array<std::atomic<uint32_t>, size_t{1} << kStampBits> stamps_{};
};

}  // namespace memguard
