// The error is put into the runtime itself, by a call that fails and does nothing else. So it ages as any
// other: ROCm 5 and 6 drop it at the next call that succeeds, also one that memguard does not wrap.
#include "interpose/frontends/hip/last_error.h"

#include <utility>

#include "interpose/frontends/hip/library.h"
#include "interpose/process/thread_state.h"

namespace memguard::hip {

constinit thread_local LastError t_last_error;

namespace {

// Stands in the runtime for an error that no harmless call gives.
constexpr Error kPlaceholder = kInvalidDevice;

Status meaning_of(Status stored) {
  if (stored != kPlaceholder) t_last_error.stands_for = 0;
  return t_last_error.stands_for != 0 ? t_last_error.stands_for : stored;
}

Status peek() { return meaning_of(real::hipPeekAtLastError.unnoted()); }

Status peek_at_last_error(const Route& call) { return meaning_of(call()); }

Status get_last_error(const Route& call) {
  const Status error = meaning_of(call());
  t_last_error.stands_for = 0;
  return error;
}

// From ROCm 7 on this is the last call's result, and reading it leaves the other error as it is.
Status get_last_result(const Route& call) {
  const Status stored = call();
  return stored == kPlaceholder && t_last_error.stands_for != 0 ? t_last_error.stands_for : stored;
}

// Of an unread error, only hipGetLastError may learn after a call that has succeeded.
void succeed_once() {
  int number = 0;
  if (version().at_least(7)) real::hipRuntimeGetVersion.unnoted(&number);
}

void put_last_error(Status wanted) {
  if (peek() == wanted) return;
  real::hipGetLastError.unnoted();
  t_last_error.stands_for = 0;
  if (wanted == kInvalidValue) {
    real::hipRuntimeGetVersion.unnoted(nullptr);
  } else if (wanted != 0) {
    real::hipSetDevice.unnoted(-1);
    t_last_error.stands_for = wanted;
  }
}

}  // namespace

void disturb_last_error() {
  if (std::exchange(t_last_error.disturbed, true)) return;
  t_last_error.earlier = version().at_least(7) ? peek() : 0;
}

void restore_last_error(Status result) {
  // The runtime calls some of its own exports; then the outer wrapper has more to do.
  if (t_thread->inside) return;
  t_last_error.disturbed = false;
  // From ROCm 7 on this answer to a query is no error.
  if (result == kNotReady && version().at_least(7)) result = 0;
  put_last_error(result != 0 ? result : t_last_error.earlier);
  if (result == 0 && t_last_error.earlier != 0) succeed_once();
}

void keep_last_error(FunctionRef<void()> work) {
  const bool had_succeeded = version().at_least(7) && real::hipExtGetLastError.unnoted() == 0;
  const Status unread = peek();
  const bool disturbed = std::exchange(t_last_error.disturbed, true);
  work();
  put_last_error(unread);
  if (had_succeeded) succeed_once();
  t_last_error.disturbed = disturbed;
}

void set_aside_last_error() { t_last_error = {true, peek(), t_last_error.stands_for}; }

void put_back_last_error() {
  t_last_error.disturbed = false;
  put_last_error(t_last_error.earlier);
}

MEMGUARD_ENTRY(library, hipGetLastError, get_last_error);
MEMGUARD_ENTRY(library, hipExtGetLastError, get_last_result);
MEMGUARD_ENTRY(library, hipPeekAtLastError, peek_at_last_error);

}  // namespace memguard::hip
