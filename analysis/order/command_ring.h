// A stream's newest commands, with their accesses.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "analysis/order/accesses/access.h"
#include "analysis/order/clock.h"

namespace memguard {

class Kernel;

// The call that queued some work.
struct Issuer {
  const std::string_view* call = nullptr;  // static
  const Kernel* kernel = nullptr;
  StackId site = kNoStack;
  Address caller = 0;  // where it returns to
};

// One thing that a stream is told to do, in one cache line. Its number in the stream is its tick.
struct alignas(64) Command {
  enum : uint8_t {
    kOpaque = 1,          // it may wait for other work or for the CPU, or signal to them
    kMarkAfter = 1 << 1,  // a mark stands between it and the next
    kOnHost = 1 << 2,     // a host function, whose start and end are seen
    kUnjudged = 1 << 3,   // it is behind a wait that cannot be followed
    kFailed = 1 << 4,     // the driver did not take it
    kGraph = 1 << 5,
    kWait = 1 << 6,  // it surely waits for a command of another stream
  };
  bool has(uint8_t any_flag) const { return (flags & any_flag) != 0; }
  Issuer issuer() const { return {call, kernel, site, caller}; }
  std::span<const MemoryAccess> accesses() const { return {first_access, last_access}; }

  const std::string_view* call = nullptr;
  const Kernel* kernel = nullptr;
  Address caller = 0;
  uint64_t serial = 0;  // the table's, which tells the blocks that had been made by then
  const MemoryAccess* first_access = nullptr;
  const MemoryAccess* last_access = nullptr;  // one past it
  StackId site = kNoStack;
  uint8_t flags = 0;
  uint8_t awaited_stream = 0;
  uint64_t subject = 0;  // the graph, or the awaited tick
};
static_assert(sizeof(Command) == 64);

// It stays small, and so in the caches, unless the GPU is far behind. Only its public ticks may be read
// without a lock.
class CommandRing {
 public:
  // A driver queues about a thousand commands before a call blocks.
  static constexpr size_t kMostCommands = 1 << 12;
  static constexpr size_t kMostAccesses = 1 << 17;

  Command& operator[](Tick number) const { return commands_[number & mask_]; }
  Tick oldest() const { return oldest_; }

  [[gnu::always_inline]] bool has_room(size_t accesses) const {
    return tick < room_until_ && static_cast<size_t>(limit_ - cursor_) >= accesses;
  }
  // Drops the commands up to `retired`, and later ones only if it cannot grow.
  void make_room(size_t accesses, Tick retired);
  // So that whoever appends next must make room.
  void close_room() { room_until_ = 0; }
  // Where the next command's accesses go.
  MemoryAccess* cursor() const { return cursor_; }
  // The next command is drafted, and then pushed, unless it turns out to need judging.
  [[gnu::always_inline]] Command& draft(Tick number, const Issuer& issuer, uint64_t serial, uint8_t flags) {
    Command& command = (*this)[number];
    command.call = issuer.call;
    command.kernel = issuer.kernel;
    command.caller = issuer.caller;
    command.site = issuer.site;
    command.serial = serial;
    command.flags = flags;
    command.first_access = cursor_;
    return command;
  }
  // Its accesses reach to `end`.
  [[gnu::always_inline]] void push(Tick number, Command& drafted, MemoryAccess* end, bool opaque) {
    drafted.last_access = cursor_ = end;
    tick = number;
    if (opaque) last_opaque = number;
  }
  // Those of the newest command.
  void keep_rows(std::span<const Rows> rows) { rows_.push_back({tick, {rows.begin(), rows.end()}}); }
  std::optional<Rows> rows_of(Tick command, const MemoryAccess& access) const;
  void drop_all() { oldest_ = tick + 1; }

  Relaxed<Tick> tick;  // of the newest
  Relaxed<Tick> last_opaque;

 private:
  struct Chunk {
    std::vector<MemoryAccess> accesses;
    Tick last = 0;  // command that has some here
  };

  Tick room_until_ = 0;
  MemoryAccess* cursor_ = nullptr;
  MemoryAccess* limit_ = nullptr;
  uint64_t mask_ = 0;
  std::unique_ptr<Command[]> commands_;
  Tick oldest_ = 1;
  size_t chunked_ = 0;  // accesses that the chunks have room for
  std::deque<Chunk> chunks_;
  std::deque<std::pair<Tick, std::vector<Rows>>> rows_;
};

}  // namespace memguard
