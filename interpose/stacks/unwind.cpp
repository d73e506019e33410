#include "interpose/stacks/unwind.h"

#include <pthread.h>
#include <unwind.h>

#include <array>
#include <atomic>
#include <optional>

#include "interpose/stacks/frame_rule.h"
#include "interpose/util/fork_gate.h"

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

[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] std::optional<size_t> unwind_by_rules(
    const void* start, std::span<Address> frames, Range stack, Range skipped, Trail& trail) {
  // Asking for its frame address gave the first function a frame pointer, so its frame is known.
  const auto* top = static_cast<const Address*>(start) + 2;
  const Address* saved_bp = top - 2;
  if (!stack.contains(address_of(top))) return std::nullopt;

  trail.restart(start);
  size_t count = 0;
  while (true) {
    const Address sp = address_of(top);
    const Address pc = top[-1];
    trail.mark(top - 1, pc);
    if (pc < Address{1} << kSetBits) return count;
    if (count != 0 || !skipped.contains(pc)) frames[count++] = pc;
    if (count == frames.size()) return count;
    const FrameRule rule = cached_rule(pc);
    if (rule.form == FrameRule::outermost) return count;
    if (rule.form == FrameRule::unusual) return std::nullopt;
    // Without frame pointers rbp holds anything, so it joins the trail only where it is used.
    if (rule.form == FrameRule::from_bp) trail.mark(saved_bp, *saved_bp);
    const Address caller_sp = (rule.form == FrameRule::from_sp ? sp : *saved_bp) + Address{rule.offset} * 8;
    if (caller_sp <= sp || caller_sp > stack.end || caller_sp % 8 != 0 ||
        caller_sp - sp < Address{rule.saved_bp} * 8)
      return count;
    top = static_cast<const Address*>(pointer_to(caller_sp));
    if (rule.saved_bp != 0) saved_bp = top - rule.saved_bp;
  }
}
#else
std::optional<size_t> unwind_by_rules(const void*, std::span<Address>, Range, Range, Trail&) {
  return std::nullopt;
}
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

size_t unwind(const void* start, std::span<Address> frames, Range stack, Range skipped, Trail& trail) {
  const std::optional<size_t> count =
      frames.empty() ? std::nullopt : unwind_by_rules(start, frames, stack, skipped, trail);
  if (count) return *count;
  trail.abandon();
  return frames.empty() ? 0 : unwind_by_libgcc(frames, skipped);
}

[[gnu::noinline]] size_t unwind(std::span<Address> frames, Range stack, Range skipped) {
  Trail trail;
  return unwind(__builtin_frame_address(0), frames, stack, skipped, trail);
}

void forget_frame_rules() {
  for (std::atomic<uint64_t>& entry : g_rules) entry.store(0, std::memory_order_relaxed);
}

}  // namespace memguard
