// The interrupted thread's registers, and the ways to get control back once its access has run.
#pragma once

#include <ucontext.h>

#include <span>

#include "analysis/core/record.h"
#include "interpose/attach/signals.h"

namespace memguard::cpu_access {

#if defined(__x86_64__)
inline constexpr bool kCanComplete = true;
#else
inline constexpr bool kCanComplete = false;
#endif

struct Fault {
  Address address = 0;
  Address pc = 0;
  Address sp = 0;
  Access access = Access::read;  // `none` for an instruction fetch
  bool unmapped = false;         // the kernel has no page there, not even a closed one
};
Fault fault_of(const siginfo_t& info, const ucontext_t& context);
// Where the thread goes on when its handler returns.
Address pc_of(const ucontext_t& context);

// The whole source, if this is the first load of a memcpy or memmove of at least 32 bytes; otherwise empty.
Range source_of_memcpy(const Fault& fault, const ucontext_t& context);

// Lets a thread run on for a moment, and then raise a signal. Other signals wait meanwhile, so no handler of
// the program's sees the thread in this state.
class Detour {
 public:
  enum class Until : uint8_t {
    none,
    next_instruction,  // by the trap flag
    end_of_repeat,     // the trap flag would stop after every element, so a copy of the instruction runs
    function_returns,  // by its return address
  };

  // The best way for this fault; `none` if there is no way. `frames` is its stack, and `in_c_library` says
  // where the instruction lies.
  static Until choose(const ucontext_t& context, std::span<const Address> frames, bool in_c_library);

  Until until() const { return until_; }
  bool active() const { return until_ != Until::none; }
  void begin(Until until, ucontext_t& context);
  // Whether this signal is the one that was waited for.
  bool has_arrived(int signal, const siginfo_t& info, const ucontext_t& context) const;
  // Whether the thread has left by other means: a handler for SIGFPE, say, that jumped away.
  bool was_left(const ucontext_t& context) const;
  // Puts the thread back on its own path, whether it has arrived or not.
  void end(ucontext_t& context);

 private:
  Until until_ = Until::none;
  Address start_ = 0;
  Address resume_ = 0;
  Address return_slot_ = 0;
  SignalMask mask_ = 0;
};

}  // namespace memguard::cpu_access
