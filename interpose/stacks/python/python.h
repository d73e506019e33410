// The calling thread's Python frames, read straight from the interpreter's memory and without its lock. They
// cannot change while the thread is in this call, and they keep their code alive.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "analysis/core/address.h"
#include "analysis/core/stack.h"
#include "interpose/stacks/python/python_layout.h"

namespace memguard {

struct Interpreter {
  PythonLayout layout;
  Address code_type;
  int (*is_running)();
  Address (*this_thread)();
  void* find_line;
};
inline constinit std::atomic<const Interpreter*> g_interpreter{nullptr};
// Sets that, if a known interpreter has been loaded since the last look. Returns whether there is one.
bool look_for_python();

// Grows when code that read() has met is freed, since other code may take its address.
inline constinit std::atomic<uint64_t> g_python_code_frees{0};

// Where a thread's frames were. Most are still there, and fetching them all at once is quicker than one by
// one.
struct LastWalk {
  static constexpr uint32_t kFrames = 64;
  std::array<Address, kFrames> links{};
};

class PythonStack {
 public:
  static constexpr uint32_t kWhole = UINT32_MAX;

  [[gnu::always_inline]] PythonStack() {
    const Interpreter* python = g_interpreter.load(std::memory_order_acquire);
    if (python == nullptr || python->is_running() == 0) return;
    const Address thread = python->this_thread();
    const Address link = thread != 0 ? field(thread, python->layout.thread_frame) : 0;
    // The states of daemon threads are freed as soon as the interpreter stops. Their frames are not.
    if (python->is_running() == 0) return;
    python_ = python;
    frame_ = link != 0 && python->layout.cframe_frame ? field(link, *python->layout.cframe_frame) : link;
    // A thread may rest on a frame that has no code.
    if (frame_ != 0 && field(frame_, python->layout.previous) == 0 && code_of(frame_) == 0) frame_ = 0;
  }

  bool has_frames() const { return frame_ != 0; }
  // Tells places apart, roughly. It needs a frame.
  Address innermost() const { return field(frame_, python_->layout.position); }

  // Stands for at least the `reach` innermost frames, while g_python_code_frees keeps its value.
  [[gnu::always_inline]] uint64_t digest(uint32_t reach, LastWalk& last) const {
    if (frame_ == 0) return python_ != nullptr ? 1 : 0;
    if (reach > kStride) {
      for (uint32_t i = 0; i < std::min(reach, LastWalk::kFrames); ++i)
        __builtin_prefetch(pointer_to(last.links[i]));
    }
    return python_->layout.position_is_index ? digest<true>(reach, last) : digest<false>(reach, last);
  }

  // Appends the `most` innermost frames, and each further one that tells more, up to the user's; or the frame
  // that stands for none. Returns the reach that a digest needs to stand for them.
  uint32_t read(size_t most, Stack& stack) const;

  template <class T = Address>
  static T field(Address object, Size offset) {
    T value;
    std::memcpy(&value, pointer_to(object + offset), sizeof value);
    return value;
  }

 private:
  static constexpr uint32_t kStride = 4;

  // 0 for a frame of the interpreter's own.
  Address code_of(Address frame) const {
    constexpr Address kReferenceTags = 3;
    constexpr Size kType = 8;
    const Address code = field(frame, python_->layout.code) & ~kReferenceTags;
    return code != 0 && field(code, kType) == python_->code_type ? code : 0;
  }

  template <bool kWithCode>
  [[gnu::always_inline]] uint64_t digest(uint32_t reach, LastWalk& last) const {
    constexpr uint64_t kFactor = 0x9e3779b97f4a7c15;
    const PythonLayout layout = python_->layout;
    uint64_t digest = kFactor;
    Address frame = frame_;
    for (uint64_t walked = 0; walked < reach; walked += kStride) {
#pragma GCC unroll 4
      for (uint32_t i = 0; i < kStride; ++i) {
        if constexpr (kWithCode) digest = (digest + field(frame, layout.code)) * kFactor;
        digest = (digest + field(frame, layout.position)) * kFactor;
        last.links[walked % LastWalk::kFrames + i] = frame + layout.previous;
        frame = field(frame, layout.previous);
        if (frame == 0) return digest;
      }
    }
    return digest;
  }

  const Interpreter* python_ = nullptr;
  Address frame_ = 0;
};

}  // namespace memguard
