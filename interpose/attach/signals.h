// Puts a handler of memguard's in front of the program's. The program goes on setting and reading its own,
// through the exported sigaction() and its kin.
#pragma once

#include <csignal>

#include "interpose/util/signals_blocked.h"

namespace memguard {

using SignalHandler = void (*)(int, siginfo_t*, void*);

// For SIGSEGV, SIGTRAP and SIGTERM. `front` runs with the program's mask, and on the stack that the program
// chose. For SIGTERM it stands in only for the default action. `on_set` runs whenever the program sets
// an action from then on, which may be in a signal handler.
void take_signal(int signal, SignalHandler front, void (*on_set)() = nullptr);
// Whether pass_on() would end the process.
bool is_fatal(int signal, const siginfo_t& info);
// Does what the kernel would have done without memguard. The program's handler need not return.
void pass_on(int signal, siginfo_t* info, void* context);
// The default action, at once: after a return from a handler, sigsuspend() would block the signal again.
void die_now(int signal);

}  // namespace memguard
