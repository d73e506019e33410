// The streams of a random program, and what is known to come before what. It adds a wait only between uses
// that conflict, and only if no earlier wait or rule of the legacy stream has ordered them already.
#pragma once

#include <array>
#include <bitset>
#include <map>
#include <vector>

#include "tests/engine/random/dice.h"
#include "tests/support/stream_scene.h"
#include "tests/support/torch_kernels.h"

namespace memguard::test {

constexpr std::size_t kBufferSize = 2048;

struct Use {
  Address buffer;
  bool writes;
  std::bitset<kBufferSize> bytes = ~std::bitset<kBufferSize>();
};
using Uses = std::vector<Use>;

// Those of one context.
struct Kernels {
  CUfunction two_pointers, small_struct, large_struct, store, await_flag;
  TorchKernels torch;
};

// The contexts of the process, with their kernels. Loading waits for the device, so it is done beforehand.
struct Contexts {
  explicit Contexts(std::size_t count);

  std::vector<CUcontext> list;
  std::map<CUcontext, Kernels> kernels;
};

enum class Ordering {
  kNone,  // conflicts are only counted
  kAnyWay,
  kWithoutContext,  // no cuCtxSynchronize, which would ruin another thread's capture
};

// The ways to order two uses, and their names as facts.
enum class Way {
  kEvent,
  kLegacy,
  kFlag,
  kStreamSync,
  kEventSync,
  kContextSync,
  kStreamQuery,
  kEventQuery,
  kBlockingCall
};
constexpr std::array kWayNames = {"by_event",        "by_legacy_stream", "by_flag",
                                  "by_stream_sync",  "by_event_sync",    "by_context_sync",
                                  "by_stream_query", "by_event_query",   "by_blocking_call"};

// A vector clock: for each lane, how many of its operations are known to be over.
using Clock = std::vector<std::size_t>;

// A stream, or with a null one the host.
struct Lane {
  enum class Kind { kLegacy, kBlocking, kNonBlocking };

  CUstream stream = nullptr;
  CUcontext context = nullptr;
  Kind kind = Kind::kNonBlocking;
  Address scratch = 0;  // a word of its context, for calls that are made only for their order
  Address flags = 0;    // words of its context, which are zero until a kernel signals through one
  std::size_t index = 0;
  Clock clock = {};
};

class StreamOrder {
 public:
  // Each context gets its legacy and per-thread streams, a blocking one and two non-blocking ones.
  StreamOrder(const Contexts& contexts, Ordering ordering, std::uint64_t seed);
  ~StreamOrder();
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;

  // Puts a lane's next operation after all that conflicts with it, and counts it as issued. It leaves the
  // lane's context current.
  void before(Lane& lane, const Uses& uses);
  // The same for what the CPU does.
  void before_cpu(const Uses& uses);
  // The last call returned only when this lane was idle.
  void finished(const Lane& lane);
  void forget(Address buffer);
  void finish_all();

  std::vector<Lane> lanes;
  std::size_t unordered = 0;  // the conflicts that were met
  std::array<std::size_t, kWayNames.size()> ways_used{};

 private:
  struct Past {
    Use use;
    const Lane* lane;
    std::size_t count;
  };

  Clock at_next_operation(const Lane& lane) const;
  void order_conflicts(Lane& later, const Uses& uses);
  bool try_to_order(Way way, const Lane& earlier, Lane& later);
  bool signal(Lane& earlier, Lane& later);
  void issue(Lane& lane);

  const Contexts& contexts_;
  Ordering ordering_;
  Dice dice_;
  Lane host_;
  std::vector<Past> history_;
  std::size_t flags_used_ = 0;
};

}  // namespace memguard::test
