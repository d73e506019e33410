#include "analysis/memory/index/range_index.h"

#include <sys/mman.h>

#include <utility>

namespace memguard {

constexpr size_t kFirstChunk = 16 * kKiB;
constexpr size_t kHugePage = 2 * kMiB;

// Brackets a change, so that readers know to try again.
class RangeIndex::Change {
 public:
  Change(RangeIndex& index, Address begin) : index_(index) {
    index_.sequence_ = index_.sequence_ + 1;
    std::atomic<uint32_t>& stamp = index_.stamps_[stamp_index(begin)];
    stamp.store(stamp.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() { index_.sequence_ = index_.sequence_ + 1; }

 private:
  RangeIndex& index_;
};

// The last key at or below `address`, or else the first.
inline uint32_t RangeIndex::Node::position_of(Address address) const {
  address = std::min(address, kLastAddress - 1);
  uint32_t position = 0;
#pragma GCC unroll 5
  for (uint32_t step = kFanout / 2; step != 0; step /= 2) {
    // Arithmetic, not a branch: with random addresses the branch would be mispredicted half of the time.
    position += step & -static_cast<uint32_t>(keys[position + step] <= address);
  }
  return position;
}

void RangeIndex::Node::insert(uint32_t position, Address key, uint64_t target, uint64_t detail) {
  for (uint32_t i = count; i > position; --i) {
    keys[i] = keys[i - 1];
    values[i] = values[i - 1];
  }
  keys[position] = key;
  values[position].target = target;
  values[position].detail = detail;
  count = count + 1;
}

void RangeIndex::Node::remove(uint32_t position) {
  const uint32_t last = count - 1;
  for (uint32_t i = position; i < last; ++i) {
    keys[i] = keys[i + 1];
    values[i] = values[i + 1];
  }
  keys[last] = kLastAddress;
  count = last;
}

// In a large index a lookup waits longer for the page tables than for the node, unless the pages are huge.
RangeIndex::Chunk::Chunk(size_t bytes)
    : memory_(static_cast<Node*>(std::aligned_alloc(bytes == kHugePage ? bytes : alignof(Node), bytes))),
      count_(bytes / sizeof(Node)) {
  if (!memory_) throw std::bad_alloc();
  if (bytes == kHugePage) madvise(memory_.get(), bytes, MADV_HUGEPAGE);
}

RangeIndex::RangeIndex() { root_ = new_node(true); }
RangeIndex::~RangeIndex() = default;

RangeIndex::Node* RangeIndex::new_node(bool leaf) {
  Node*& spare = spare_[leaf ? 1 : 0];
  Node* node = spare;
  if (node != nullptr) {
    spare = node->next;
  } else {
    if (chunks_.empty() || used_in_chunk_ == chunks_.back().nodes().size()) {
      chunks_.emplace_back(chunks_.size() < 7 ? kFirstChunk << chunks_.size() : kHugePage);
      used_in_chunk_ = 0;
    }
    node = new (&chunks_.back().nodes()[used_in_chunk_++]) Node;
    node->leaf = leaf;
  }
  node->none_live = false;
  node->count = 0;
  node->previous = nullptr;
  node->next = nullptr;
  for (Cell<Address>& key : node->keys) key = kLastAddress;
  return node;
}

// Safe against a racing writer, though the answer is then worthless.
template <bool kPrefetch>
RangeIndex::Cursor RangeIndex::descend(Address address) const {
  const Node* node = root_;
  for (size_t depth = 0; !node->leaf; ++depth) {
    node = node->child(node->position_of(address));
    if (node == nullptr || depth == kMaxDepth) return {};
    if (!kPrefetch || depth == 0) continue;
// One wait for memory instead of one for each step of the search.
#pragma GCC unroll 16
    for (size_t offset = 0; offset < sizeof(Node); offset += 64)
      __builtin_prefetch(reinterpret_cast<const char*>(node) + offset);
  }
  Cursor cursor;
  cursor.leaf_ = node;
  cursor.position_ = node->position_of(address);
  if (node->count == 0 || node->keys[cursor.position_] > address) {
    cursor.leaf_ = node->previous;
    if (cursor) cursor.position_ = (cursor.leaf_->count - 1) % kFanout;
  }
  return cursor;
}

RangeIndex::Cursor RangeIndex::floor(Address address) const {
  const Node* leaf = last_leaf_;
  const Node* next = leaf != nullptr ? static_cast<Node*>(leaf->next) : nullptr;
  Cursor cursor;
  // A recycled leaf is empty, and so begins after every address.
  if (leaf != nullptr && leaf->keys[0] <= address &&
      address < (next != nullptr ? static_cast<Address>(next->keys[0]) : kLastAddress)) {
    cursor.leaf_ = leaf;
    cursor.position_ = leaf->position_of(address);
  } else {
    cursor = descend<false>(address);
    last_leaf_ = cursor.leaf_;
  }
  return cursor;
}

bool RangeIndex::try_find(Address address, Sighting& sighting) const {
  const uint64_t before = sequence_;
  const Cursor cursor = descend<true>(address);
  sighting.entry = cursor ? *cursor : Entry{};
  if (!sighting.entry.range.contains(address)) sighting.entry = {};
  sighting.stamp = &stamps_[stamp_index(sighting.entry.range.begin)];
  sighting.stamp_value = sighting.stamp->load(std::memory_order_acquire);
  return before % 2 == 0 && sequence_ == before;
}

RangeIndex::Cursor RangeIndex::seek(Address address) const {
  Cursor cursor = floor(address);
  if (cursor) {
    if ((*cursor).range.end <= address) cursor.advance();
    return cursor;
  }
  const Node* first = root_;
  while (!first->leaf) first = first->child(0);
  if (first->count != 0) cursor.leaf_ = first;
  cursor.position_ = 0;
  return cursor;
}

std::optional<RangeIndex::Entry> RangeIndex::last_from(Address address) const {
  const Cursor cursor = floor(address);
  return cursor ? std::optional(*cursor) : std::nullopt;
}

std::optional<RangeIndex::Entry> RangeIndex::find_live(const Node& node, Address address, bool upward) {
  if (node.none_live) return std::nullopt;
  for (uint32_t i = node.position_of(address); i < node.count; upward ? ++i : --i) {
    if (!node.leaf) {
      if (const std::optional<Entry> found = find_live(*node.child(i), address, upward)) return found;
      continue;
    }
    const Entry entry = node.entry(i);
    if ((entry.flags & kLive) != 0 && (upward ? entry.range.end > address : entry.range.begin <= address))
      return entry;
  }
  bool none_live = true;
  for (uint32_t i = 0; i < node.count && none_live; ++i)
    none_live = node.leaf ? (node.entry(i).flags & kLive) == 0 : node.child(i)->none_live;
  node.none_live = none_live;
  return std::nullopt;
}

inline void RangeIndex::note_flags(const Node& leaf, Address begin, uint32_t flags) {
  if (!leaf.none_live || (flags & kLive) == 0) return;
  for (const Node* node = root_; !node->leaf; node = node->child(node->position_of(begin)))
    node->none_live = false;
  leaf.none_live = false;
}

void RangeIndex::split_child(Node& parent, uint32_t position, Address key) {
  Node& left = *parent.child(position);
  Node& right = *new_node(left.leaf);
  // Allocators mostly hand out rising addresses, which would leave every leaf half empty.
  const uint32_t kept = key > left.keys[kFanout - 1] ? kFanout - 2 : kFanout / 2;
  for (uint32_t i = kept; i < kFanout; ++i) {
    right.keys[i - kept] = left.keys[i];
    right.values[i - kept] = left.values[i];
    left.keys[i] = kLastAddress;
  }
  left.count = kept;
  right.count = kFanout - kept;
  right.none_live = left.none_live;
  if (left.leaf) {
    right.previous = &left;
    right.next = left.next;
    if (Node* after = left.next) after->previous = &right;
    left.next = &right;
  }
  parent.insert(position + 1, right.keys[0], address_of(&right), 0);
}

// Splits full nodes on the way down, so that a failed allocation leaves a sound tree.
void RangeIndex::insert(const Entry& entry, uint64_t detail) {
  const Address key = entry.range.begin;
  Node* node = root_;
  if (node->count == kFanout) {
    Node* top = new_node(false);
    top->insert(0, 0, address_of(node), 0);
    root_ = node = top;
  }
  while (!node->leaf) {
    if (node->child(node->position_of(key))->count == kFanout)
      split_child(*node, node->position_of(key), key);
    node = node->child(node->position_of(key));
  }
  const uint32_t position = node->position_of(key);
  node->insert(node->keys[position] < key ? position + 1 : position, key, entry.range.end, detail);
  note_flags(*node, key, entry.flags);
}

void RangeIndex::put(const Entry& entry) {
  const uint64_t detail = uint64_t{entry.flags} << 32 | entry.record;
  const Cursor same = floor(entry.range.begin);
  const Change change(*this, entry.range.begin);
  if (!same || (*same).range.begin != entry.range.begin) return insert(entry, detail);
  Node::Value& value = const_cast<Node*>(same.leaf_)->values[same.position_];
  value.target = entry.range.end;
  value.detail = detail;
  note_flags(*same.leaf_, entry.range.begin, entry.flags);
}

void RangeIndex::replace(Address begin, const Entry& entry) {
  const Cursor old = floor(begin);
  // At the edge of a leaf, the new beginning may belong to the next.
  if (begin != entry.range.begin && (old.position_ == 0 || old.position_ + 1 == old.leaf_->count)) {
    erase(begin);
    return put(entry);
  }
  const Change change(*this, begin);
  Node& leaf = *const_cast<Node*>(old.leaf_);
  leaf.keys[old.position_] = entry.range.begin;
  leaf.values[old.position_].target = entry.range.end;
  leaf.values[old.position_].detail = uint64_t{entry.flags} << 32 | entry.record;
  note_flags(leaf, entry.range.begin, entry.flags);
}

void RangeIndex::set_flags(const Cursor& cursor, uint32_t flags) {
  const Entry entry = *cursor;
  const Change change(*this, entry.range.begin);
  const_cast<Node*>(cursor.leaf_)->values[cursor.position_].detail = uint64_t{flags} << 32 | entry.record;
  note_flags(*cursor.leaf_, entry.range.begin, flags);
}

// Nodes are not merged, only recycled once empty: the tree never outgrows its peak.
void RangeIndex::erase(Address begin) {
  std::array<Node*, kMaxDepth + 1> path{root_};
  size_t depth = 0;
  for (; !path[depth]->leaf; ++depth) path[depth + 1] = path[depth]->child(path[depth]->position_of(begin));
  if (path[depth]->keys[path[depth]->position_of(begin)] != begin) return;

  const Change change(*this, begin);
  const auto recycle = [&](Node* node) {
    if (Node* before = node->previous) before->next = node->next;
    if (Node* after = node->next) after->previous = node->previous;
    node->next = std::exchange(spare_[node->leaf ? 1 : 0], node);
  };
  for (;; --depth) {
    path[depth]->remove(path[depth]->position_of(begin));
    if (depth == 0 || path[depth]->count != 0) break;
    recycle(path[depth]);
  }
  for (Node* top = root_; !top->leaf && top->count == 1; top = root_) {
    root_ = top->child(0);
    recycle(top);
  }
}

Size RangeIndex::bytes() const {
  Size nodes = 0;
  for (const Chunk& chunk : chunks_) nodes += chunk.nodes().size();
  return nodes * sizeof(Node);
}

}  // namespace memguard
