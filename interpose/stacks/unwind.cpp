#include "interpose/stacks/unwind.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <optional>

#include "interpose/stacks/frame_rule.h"
#include "interpose/stacks/modules.h"
#include "interpose/util/errno_keeper.h"
#include "interpose/util/fork_gate.h"
#include "interpose/util/signals_blocked.h"

namespace memguard {
namespace {

// Two ways for each set. An entry is one word, the address's tag above its rule, so threads share it without
// a lock.
constexpr unsigned kSetBits = 13;
alignas(64) std::array<std::atomic<uint64_t>, 2U << kSetBits> g_rules;
constinit std::atomic<uint64_t> g_unloads_noticed{0};

#if defined(__x86_64__)
FrameRule cached_rule(Address return_address) {
  const uint64_t tag = return_address >> kSetBits;
  std::atomic<uint64_t>* set = &g_rules[(return_address ^ tag) % (1U << kSetBits) * 2];
  uint64_t entry = set[0].load(std::memory_order_relaxed);
  if (entry >> FrameRule::kBits != tag) entry = set[1].load(std::memory_order_relaxed);
  if (entry >> FrameRule::kBits == tag) [[likely]] {
    return std::bit_cast<FrameRule>(static_cast<uint32_t>(entry));
  }
  const FrameRule rule = frame_rule_at(return_address);
  set[1].store(set[0].load(std::memory_order_relaxed), std::memory_order_relaxed);
  set[0].store(tag << FrameRule::kBits | std::bit_cast<uint32_t>(rule), std::memory_order_relaxed);
  return rule;
}

// The kernel reads the new mask before it finds that the request is invalid. Every sandbox allows this call.
bool is_readable(Address word) {
  const ErrnoKeeper errno_keeper;
  constexpr long kNoSuchRequest = -1;
  return word >= kNullPageEnd &&
         syscall(SYS_rt_sigprocmask, kNoSuchRequest, word, nullptr, sizeof(SignalMask)) != 0 &&
         errno == EINVAL;
}

// Steps from frame to frame. Rules can be wrong, as in code that switches stacks by hand, so no address is
// trusted.
class Walker {
 public:
  // Asking for its frame address gave the first function a frame pointer, so its frame is known.
  Walker(Address start, Range stack, Trail& trail)
      : stack_(stack.contains(start) ? Range{start, stack.end} : Range{}),
        readable_page_(start / kPage),
        trail_(trail),
        sp_(start + 16),
        saved_bp_(start) {
    trail_.clear();
    pc_ = read(start + 8);
  }
  Walker(const Walker&) = delete;
  Walker& operator=(const Walker&) = delete;
  ~Walker() {
    if (left_stack_) trail_.clear();
  }

  Address pc() const { return pc_; }

  // False if pc() is no return address after all. Off the thread's stack, only known code counts as one.
  bool arrive() {
    if (pc_ < Address{1} << kSetBits) return false;
    rule_ = cached_rule(pc_);
    return rule_.form != FrameRule::unknown_code || !left_stack_ || interrupted_;
  }

  bool step() {
    interrupted_ = rule_.form == FrameRule::signal;
    const Address offset = Address{rule_.offset} * 8;
    switch (rule_.form) {
      case FrameRule::from_sp:
        return return_to(sp_ + offset);
      case FrameRule::from_bp:
        return return_to(read(saved_bp_) + offset);
      case FrameRule::realigned:
        saved_bp_ = read(saved_bp_);
        return return_to(read(saved_bp_ - offset));
      case FrameRule::signal:
        // Readers look up the byte before a return address, so the instruction is given as if it were a call.
        pc_ = read(saved_register(REG_RIP)) + 1;
        saved_bp_ = saved_register(REG_RBP);
        sp_ = read(saved_register(REG_RSP));
        return true;
      default:
        return false;
    }
  }

 private:
  static constexpr Size kPage = 4096;

  Address saved_register(int index) const {
    return sp_ + offsetof(ucontext_t, uc_mcontext.gregs) + 8 * index;
  }

  // Only a change of stacks may lead downwards.
  bool return_to(Address caller_sp) {
    if (caller_sp <= sp_ && stack_.contains(sp_ - 8)) return false;
    sp_ = caller_sp;
    pc_ = read(sp_ - 8);
    if (rule_.saved_bp != 0) saved_bp_ = sp_ - Address{rule_.saved_bp} * 8;
    return true;
  }

  // 0 if it cannot be read.
  Address read(Address word) {
    if (word % 8 != 0) return 0;
    if (stack_.contains(word)) {
      trail_.push_back({word, stack_word(word)});
      return trail_.back().value;
    }
    left_stack_ = true;
    if (word / kPage != readable_page_ && !is_readable(word)) return 0;
    readable_page_ = word / kPage;
    return stack_word(word);
  }

  Range stack_;
  Address readable_page_;
  Trail& trail_;
  Address sp_;
  Address saved_bp_;  // without frame pointers rbp holds anything, so it is read only where it is used
  Address pc_ = 0;
  FrameRule rule_;
  bool left_stack_ = false;
  bool interrupted_ = false;
};

size_t walk(Address start, std::span<Address> frames, Range stack, Range skipped, Trail& trail) {
  constexpr size_t kMostSkipped = 256;
  Walker walker(start, stack, trail);
  size_t count = 0;
  for (size_t steps = 0; steps < frames.size() + kMostSkipped && walker.arrive(); ++steps) {
    if (count != 0 || !skipped.contains(walker.pc())) frames[count++] = walker.pc();
    if (count == frames.size() || !walker.step()) break;
  }
  return count;
}
#else
// The compiler's unwinder believes every rule, so it is kept off stacks that are known not to be the
// thread's.
size_t walk(Address start, std::span<Address> frames, Range stack, Range skipped, Trail&) {
  if (!stack.empty() && !stack.contains(start)) return 0;
  struct Walk {
    std::span<Address> frames;
    Range skipped;
    size_t count = 0;
  } walk{frames, skipped};
  const auto visit = [](_Unwind_Context* context, void* data) {
    auto& state = *static_cast<Walk*>(data);
    int interrupted = 0;
    const Address pc = _Unwind_GetIPInfo(context, &interrupted);
    // Readers look up the byte before a return address, so an interrupted instruction is given as if it were
    // a call.
    if (pc != 0 && (state.count != 0 || !state.skipped.contains(pc)))
      state.frames[state.count++] = pc + (interrupted != 0 ? 1 : 0);
    return state.count < state.frames.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  const ForkGate gate;
  _Unwind_Backtrace(visit, &walk);
  return walk.count;
}
#endif

}  // namespace

Range own_stack() {
  // Without a limit, the main thread's is said to reach down to the next mapping, and the heap grows into
  // that.
  constexpr Size kLargest = 128 * kMiB;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  const Address end = address_of(lowest) + size;
  return {end - std::min<Size>(size, kLargest), end};
}

size_t unwind(const void* start, std::span<Address> frames, Range stack, Range skipped, Trail& trail) {
  trail.clear();
  return frames.empty() ? 0 : walk(address_of(start), frames, stack, skipped, trail);
}

[[gnu::noinline]] size_t unwind(std::span<Address> frames, Range stack, Range skipped) {
  notice_unloads();
  Trail trail;
  return unwind(__builtin_frame_address(0), frames, stack, skipped, trail);
}

uint64_t notice_unloads() {
  const uint64_t unloads = modules_unloaded();
  if (g_unloads_noticed != unloads) {
    for (std::atomic<uint64_t>& entry : g_rules) entry.store(0, std::memory_order_relaxed);
    g_unloads_noticed = unloads;
  }
  return unloads;
}

}  // namespace memguard
