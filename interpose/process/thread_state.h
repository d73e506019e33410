// What each thread keeps, and the guard against re-entry.
#pragma once

#include <atomic>

#include "analysis/checks/fast_path.h"
#include "analysis/inside/sheet.h"
#include "analysis/order/schedule.h"
#include "interpose/stacks/stack_store.h"

namespace memguard {

struct Library;
class Ordering;
class Runtime;

// Written by its own thread alone, and read by whichever writes the summary.
class Counter {
 public:
  // Moves it, still 0, to where other processes can read it.
  void keep_at(uint64_t* place) { place_ = place; }
  void add(uint64_t amount = 1) {
    std::atomic_ref(*place_).store(value() + amount, std::memory_order_relaxed);
  }
  uint64_t value() const { return std::atomic_ref(*place_).load(std::memory_order_relaxed); }

 private:
  uint64_t own_ = 0;
  uint64_t* place_ = &own_;
};

// What a library's call with certain sizes touches, by the numbers of its arguments.
struct CallShape {
  static constexpr size_t kMostParts = 7;
  static constexpr uint8_t kFixed = UINT8_MAX;  // for a word
  struct Part {
    uint32_t size = 0;
    uint8_t word = 0;
    bool written = false;
    bool is_scalar = false;  // on the host
  };
  std::array<Part, kMostParts> parts;
  Address fixed = 0;     // of the operand that is no argument
  uint64_t scalars = 0;  // a digest of the values for which it holds
};

// What every launch reads comes first.
struct alignas(64) ThreadState {
  Runtime* runtime = nullptr;
  Table* table = nullptr;
  struct {
    const Library* library = nullptr;  // null if an option asks more of every command
    Ordering* ordering = nullptr;
  } met;                               // the driver of the last queued work
  StreamState* last_stream = nullptr;  // among that driver's
  int* errno_place = nullptr;
  bool inside = false;  // in a wrapper; calls that the vendor or memguard make from there pass through
  bool tracing = false;
  bool stages_peers = false;
  bool follows_work = false;  // the level has launches and order
  bool deep = false;
  bool has_usual_blocks = false;  // the level has blocks, and need not remember their ends
  bool in_host_function = false;  // where no GPU call is allowed
  bool in_library = false;        // in a call whose operands are known, so that its kernels need no reading
  StackId last_site = kNoStack;   // of queued work; a library's launches have that of its call
  Counter blocks;
  Counter launches;
  StackCache stacks;
  DigestMap<CallShape> call_shapes;
  KernelCache kernels;

  const std::string_view* library_call = nullptr;  // the name of that call, while `in_library`
  uint64_t id = 0;                                 // the kernel's
  std::vector<KernelArgument> arguments;
  std::array<AccessList, 2> accesses;  // the second for work within a library's call
  Counter copies;
  Counter fills;
  RangeCache ranges;
  Counter allocations;
  Counter frees;
  Size refused_size = 0;               // of its last allocation, if that failed for lack of memory
  Counter waited;                      // microseconds, to repair races
  Counter not_judged;                  // pairs of lines whose wait was given up
  Counter audited;                     // driver copies and fills that CUPTI saw
  Counter bypassed;                    // those of them that no wrapper saw
  const char* runtime_call = nullptr;  // the cuBLAS copy in progress, or the runtime call that CUPTI tells of
  // What the nodes that it has captured may write, while the runtime's count of ended captures is this.
  std::vector<Hazard::Party> captured;
  uint64_t captures_ended = 0;
  std::vector<inside::Bounds> sheet_image;  // for the level `deep`
};

// Initial-exec, so that reading it is one instruction and is safe in a signal handler.
extern constinit thread_local ThreadState* t_thread __attribute__((tls_model("initial-exec")));

// Starts memguard in this process and thread. If it is off or cannot start, the state is one that is always
// `inside`.
ThreadState* attach_thread();

// Marks the thread as inside memguard. False if it already was, or if memguard is off: then just forward the
// call.
class Scope {
 public:
  [[gnu::always_inline]] Scope() : thread_(t_thread != nullptr ? t_thread : attach_thread()) {
    if (thread_->inside) [[unlikely]] {
      thread_ = nullptr;
    } else {
      thread_->inside = true;
    }
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  [[gnu::always_inline]] ~Scope() {
    if (thread_ != nullptr) thread_->inside = false;
  }

  explicit operator bool() const { return thread_ != nullptr; }
  ThreadState& thread() const { return *thread_; }

 private:
  ThreadState* thread_;
};

}  // namespace memguard
