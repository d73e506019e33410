// Every HIP call may overwrite the thread's last error, memguard's own calls too. A wrapper that made any
// leaves it as the program's call alone would have.
#pragma once

#include "analysis/core/generic/function_ref.h"
#include "interpose/attach/entry_point.h"

namespace memguard::hip {

struct LastError {
  bool disturbed = false;
  Status earlier = 0;     // unread when the wrapper began, on a runtime that keeps errors until they are read
  Status stands_for = 0;  // what the runtime's own last error means, when that is the placeholder
};
extern constinit thread_local LastError t_last_error __attribute__((tls_model("initial-exec")));

// Call before anything that changes the last error, or that should: a call of our own, or a refusal.
void disturb_last_error();
void restore_last_error(Status result);
// For calls of our own outside any wrapper.
void keep_last_error(FunctionRef<void()> work);
// The same in two steps, which do not nest.
void set_aside_last_error();
void put_back_last_error();

template <auto kHandler>
struct Traceless;

template <class... Args, Status (*kHandler)(const Route&, Args...)>
struct Traceless<kHandler> {
  static Status handler(const Route& call, Args... args) {
    const Status result = kHandler(call, args...);
    if (t_last_error.disturbed) [[unlikely]] {
      restore_last_error(result);
    }
    return result;
  }
};

}  // namespace memguard::hip
