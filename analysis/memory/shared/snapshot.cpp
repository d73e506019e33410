// Decodes the bytes of a table.
#include "analysis/memory/shared/snapshot.h"

#include <cstring>

#include "analysis/core/options/options.h"
#include "analysis/memory/shared/layout.h"

namespace memguard {
namespace {

using Bytes = std::span<const std::byte>;

// A damaged table could otherwise name one long path in millions of frames.
constexpr Size kMostStackText = 512 * kMiB;
constexpr size_t kLongestName = 4096;
constexpr size_t kMostFrames = 2 * kMaxStackDepth + 1;  // of both languages, and the user's from further out

template <class T>
bool take(Bytes& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return true;
}

template <size_t kSize>
std::string text_of(const std::array<char, kSize>& field) {
  return {field.data(), strnlen(field.data(), kSize)};
}

class Decoder {
 public:
  explicit Decoder(Snapshot& snapshot) : snapshot_(snapshot) {}

  bool block(layout::BlockType type, Bytes body, Size offset) {
    switch (type) {
      case layout::BlockType::padding:
      case layout::BlockType::exports:
        return true;
      case layout::BlockType::number:
        return number(body);
      case layout::BlockType::slots:
        return slots(body, offset);
      case layout::BlockType::pool_blocks:
        return pool_blocks(body);
      case layout::BlockType::stack:
        return stack(body);
      case layout::BlockType::module:
      case layout::BlockType::python_code:
        return source(type, body);
    }
    return false;
  }

  // Once all else has been read. Blocks have no slots, so they come after all that do.
  void add_pool_blocks() {
    std::map<Address, Address> pools;
    for (const Record& record : snapshot_.records) {
      if (record.live() && record.has(trait::kPool)) pools[record.address] = record.range().end;
    }
    const auto in_pool = [&](Address address) {
      const auto after = pools.upper_bound(address);
      return after != pools.begin() && address < std::prev(after)->second;
    };
    // An ended block is left out once any of its bytes have been handed out again.
    std::ranges::sort(pool_blocks_, std::greater(),
                      [](const Record& block) { return std::pair(block.live(), block.serial); });
    std::map<Address, Address> taken;
    for (const Record& block : pool_blocks_) {
      const auto after = taken.lower_bound(block.range().end);
      if (!block.live() && after != taken.begin() && std::prev(after)->second > block.address) continue;
      if (!is_plausible(block) || !in_pool(block.address) || !in_pool(block.range().end - 1)) {
        ++snapshot_.torn;
        continue;
      }
      // Live blocks may overlap.
      Range merged = block.range();
      for (auto next = after; next != taken.begin() && std::prev(next)->second > merged.begin;) {
        --next;
        merged = {std::min(merged.begin, next->first), std::max(merged.end, next->second)};
        next = taken.erase(next);
      }
      taken[merged.begin] = merged.end;
      snapshot_.records.push_back(block);
      snapshot_.slot_offsets.push_back(0);
    }
  }

 private:
  struct Source {
    layout::BlockType type = layout::BlockType::module;
    std::string path;
    std::string name;
  };

  bool slots(Bytes body, Size offset) {
    for (layout::Slot slot{}; take(body, slot); offset += sizeof slot) {
      if (slot.checksum != layout::checksum(slot.record) || !is_plausible(slot.record)) {
        ++snapshot_.torn;
      } else if (slot.record.state != State::unused) {
        snapshot_.records.push_back(slot.record);
        snapshot_.slot_offsets.push_back(offset);
      }
    }
    return body.empty();
  }

  bool pool_blocks(Bytes body) {
    for (layout::PoolBlock block{}; take(body, block);) {
      if (block.state != State::unused) pool_blocks_.push_back(block.record());
    }
    return body.empty();
  }

  bool number(Bytes body) {
    layout::Number stored{};
    if (!take(body, stored)) return false;
    snapshot_.numbers[text_of(stored.name)] += stored.value;
    return true;
  }

  bool stack(Bytes body) {
    layout::StackHead head{};
    if (!take(body, head) || head.depth > kMostFrames) return false;
    Stack frames;
    for (layout::StackFrame stored{}; frames.size() < head.depth;) {
      if (!take(body, stored)) return false;
      const auto found = sources_.find(stored.source);
      const Source source = found == sources_.end() ? Source{} : found->second;
      frames.push_back(layout::frame_in(source.type, source.path, source.name, stored.offset));
      stack_text_ += source.path.size() + source.name.size();
    }
    snapshot_.stacks[head.id] = std::move(frames);
    return stack_text_ <= kMostStackText;
  }

  bool source(layout::BlockType type, Bytes body) {
    layout::SourceHead head{};
    if (!take(body, head) || head.path_size > kLongestName || head.name_size > kLongestName ||
        body.size() < size_t{head.path_size} + head.name_size) {
      return false;
    }
    const auto* text = reinterpret_cast<const char*>(body.data());
    sources_[head.id] = {type, {text, head.path_size}, {text + head.path_size, head.name_size}};
    return true;
  }

  Snapshot& snapshot_;
  std::map<uint64_t, Source> sources_;
  std::vector<Record> pool_blocks_;
  Size stack_text_ = 0;
};

}  // namespace

bool is_plausible(const Record& record) {
  return static_cast<size_t>(record.kind) < kKindNames.size() &&
         static_cast<size_t>(record.state) < kStateNames.size() && record.vendor <= Vendor::hip &&
         (record.kind == Kind::handle || record.size <= kLastAddress - record.address);
}

std::string Snapshot::uuid_of(int device) const {
  for (const auto& [name, value] : numbers) {
    if (name.starts_with(layout::kDeviceNumber) && value == static_cast<uint64_t>(device))
      return name.substr(layout::kDeviceNumber.size());
  }
  return {};
}

Snapshot parse_snapshot(Bytes bytes) {
  layout::Header header{};
  Bytes rest = bytes;
  if (!take(rest, header))
    throw TableError("it is too short to hold a header; its process may have died while making it");
  if (header.magic != layout::kMagic) {
    throw TableError("it has no memguard header; it is damaged, or its process died while making it");
  }
  if (header.version < layout::kOldestTableVersion || header.version > layout::kTableVersion) {
    throw TableError("it has table version " + std::to_string(header.version) +
                     ", and this memguard reads up to version " + std::to_string(layout::kTableVersion));
  }
  Snapshot snapshot{.pid = header.pid,
                    .run = header.run,
                    .started = header.started,
                    .rank = header.rank < 0 ? std::nullopt : std::optional(header.rank),
                    .host = text_of(header.host),
                    .program = text_of(header.program),
                    .exited = header.exited != 0,
                    .partial = header.partial != 0};
  if (header.used < sizeof header || header.used > bytes.size()) {
    snapshot.damage = "its header counts " + std::to_string(header.used) + " bytes in use, of " +
                      std::to_string(bytes.size());
  } else {
    rest = rest.first(header.used - sizeof header);
  }

  Decoder decoder(snapshot);
  for (layout::Block block{}; take(rest, block); rest = rest.subspan(block.size)) {
    const auto offset = static_cast<Size>(rest.data() - bytes.data());
    if (block.size > rest.size() || !decoder.block(block.type, rest.first(block.size), offset)) {
      if (snapshot.damage.empty())
        snapshot.damage = "the block at byte " + std::to_string(offset) + " is damaged";
      break;
    }
  }
  decoder.add_pool_blocks();
  return snapshot;
}

}  // namespace memguard
