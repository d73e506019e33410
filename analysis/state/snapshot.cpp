// Decodes the bytes of a table.
#include "analysis/state/snapshot.h"

#include <cstring>

#include "analysis/options.h"
#include "analysis/state/layout.h"

namespace memguard {
namespace {

using Bytes = std::span<const std::byte>;

// A damaged table could otherwise name one long path in millions of frames.
constexpr Size kMostStackText = 512 * kMiB;
constexpr size_t kLongestName = 4096;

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

bool plausible(const Record& record) {
  return static_cast<size_t>(record.kind) < kKindNames.size() &&
         static_cast<size_t>(record.state) < kStateNames.size() && record.vendor <= Vendor::hip &&
         (record.kind == Kind::handle || record.size <= kLastAddress - record.address);
}

class Decoder {
 public:
  explicit Decoder(Snapshot& snapshot) : snapshot_(snapshot) {}

  bool block(layout::BlockType type, Bytes body, Size offset) {
    switch (type) {
      case layout::BlockType::padding:
        return true;
      case layout::BlockType::slots:
        return slots(body, offset);
      case layout::BlockType::stack:
        return stack(body);
      case layout::BlockType::module:
        return module(body);
    }
    return false;
  }

 private:
  bool slots(Bytes body, Size offset) {
    for (layout::Slot slot{}; take(body, slot); offset += sizeof slot) {
      if (slot.checksum != layout::checksum(slot.record) || !plausible(slot.record)) {
        ++snapshot_.torn;
      } else if (slot.record.state != State::unused) {
        snapshot_.records.push_back(slot.record);
        snapshot_.slot_offsets.push_back(offset);
      }
    }
    return body.empty();
  }

  bool stack(Bytes body) {
    layout::StackHead head{};
    if (!take(body, head) || head.depth > kMaxStackDepth) return false;
    Stack frames;
    for (layout::StackFrame stored{}; frames.size() < head.depth;) {
      if (!take(body, stored)) return false;
      const auto found = modules_.find(stored.module);
      Frame& frame = frames.emplace_back(found == modules_.end() ? Frame{} : found->second);
      frame.offset = stored.offset;
      stack_text_ += frame.module.size() + frame.build_id.size();
    }
    snapshot_.stacks[head.id] = std::move(frames);
    return stack_text_ <= kMostStackText;
  }

  bool module(Bytes body) {
    layout::ModuleHead head{};
    if (!take(body, head) || head.path_size > kLongestName || head.build_id_size > kLongestName ||
        body.size() < size_t{head.path_size} + head.build_id_size) {
      return false;
    }
    const auto* text = reinterpret_cast<const char*>(body.data());
    modules_[head.id] = {.module = {text, head.path_size},
                         .build_id = {text + head.path_size, head.build_id_size}};
    return true;
  }

  Snapshot& snapshot_;
  std::map<uint64_t, Frame> modules_;
  Size stack_text_ = 0;
};

}  // namespace

Snapshot parse_snapshot(Bytes bytes) {
  layout::Header header{};
  Bytes rest = bytes;
  if (!take(rest, header))
    throw TableError("it is too short to hold a header; its process may have died while making it");
  if (header.magic != layout::kMagic) {
    throw TableError("it has no memguard header; it is damaged, or its process died while making it");
  }
  if (header.version != layout::kTableVersion) {
    throw TableError("it has table version " + std::to_string(header.version) +
                     ", and this memguard reads version " + std::to_string(layout::kTableVersion));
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
  return snapshot;
}

}  // namespace memguard
