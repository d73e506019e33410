#include "interpose/stacks/unwind.h"

#include <pthread.h>
#include <unwind.h>

#include <array>
#include <atomic>
#include <optional>

#include "interpose/process/fork_gate.h"
#include "interpose/stacks/frame_rule.h"

namespace memguard {
namespace {

// Two ways for each set. An entry is one word, the address's tag above its rule, so threads share it without
// a lock.
constexpr unsigned kSetBits = 13;
constexpr unsigned kRuleBits = 26;
alignas(64) std::array<std::atomic<uint64_t>, 2U << kSetBits> g_rules;

#if defined(__x86_64__)
[[gnu::always_inline]] inline FrameRule cached_rule(Address return_address) {
  const uint64_t tag = return_address >> kSetBits;
  std::atomic<uint64_t>* set = &g_rules[(return_address ^ tag) % (1U << kSetBits) * 2];
  uint64_t entry = set[0].load(std::memory_order_relaxed);
  if (entry >> kRuleBits != tag) entry = set[1].load(std::memory_order_relaxed);
  if (entry >> kRuleBits == tag) [[likely]] {
    return {static_cast<FrameRule::Form>(entry >> 24 & 3), static_cast<uint8_t>(entry >> 16),
            static_cast<uint16_t>(entry)};
  }
  const FrameRule rule = frame_rule_at(return_address);
  set[1].store(set[0].load(std::memory_order_relaxed), std::memory_order_relaxed);
  set[0].store(tag << kRuleBits | uint64_t{rule.form} << 24 | uint64_t{rule.saved_bp} << 16 | rule.offset,
               std::memory_order_relaxed);
  return rule;
}

[[gnu::noinline, gnu::no_sanitize("address", "thread")]] std::optional<size_t> unwind_by_rules(
    std::span<Address> frames, Range stack, Range skipped) {
  // Asking for the frame's address gives this one function a frame pointer, and so a known start.
  const auto* start = static_cast<const Address*>(__builtin_frame_address(0));
  Address bp = start[0];
  Address pc = start[1];
  Address sp = address_of(start + 2);
  if (!stack.contains(sp)) return std::nullopt;

  size_t count = 0;
  while (pc >= Address{1} << kSetBits) {
    if (count != 0 || !skipped.contains(pc)) frames[count++] = pc;
    if (count == frames.size()) break;
    const FrameRule rule = cached_rule(pc);
    if (rule.form >= FrameRule::outermost)
      return rule.form == FrameRule::outermost ? std::optional(count) : std::nullopt;
    const Address caller_sp = (rule.form == FrameRule::from_sp ? sp : bp) + Address{rule.offset} * 8;
    if (caller_sp <= sp || caller_sp > stack.end || caller_sp % 8 != 0 ||
        caller_sp - sp < Address{rule.saved_bp} * 8)
      break;
    const auto* top = static_cast<const Address*>(pointer_to(caller_sp));
    if (rule.saved_bp != 0) bp = top[-rule.saved_bp];
    pc = top[-1];
    sp = caller_sp;
  }
  return count;
}
#else
std::optional<size_t> unwind_by_rules(std::span<Address>, Range, Range) { return std::nullopt; }
#endif

size_t unwind_by_libgcc(std::span<Address> frames, Range skipped) {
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

}  // namespace

Range own_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return Range::of(address_of(lowest), size);
}

size_t unwind(std::span<Address> frames, Range stack, Range skipped) {
  if (frames.empty()) return 0;
  const std::optional<size_t> count = unwind_by_rules(frames, stack, skipped);
  return count ? *count : unwind_by_libgcc(frames, skipped);
}

void forget_frame_rules() {
  for (std::atomic<uint64_t>& entry : g_rules) entry.store(0, std::memory_order_relaxed);
}

}  // namespace memguard
