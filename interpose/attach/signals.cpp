#include "interpose/attach/signals.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "interpose/attach/next.h"
#include "interpose/util/errno_keeper.h"

namespace memguard {
namespace {

using Disposition = struct sigaction;
using PlainHandler = void (*)(int);

constinit Next<int(int, const Disposition*, Disposition*)> g_sigaction("sigaction");
constinit Next<PlainHandler(int, PlainHandler)> g_signal("signal");
constinit Next<PlainHandler(int, PlainHandler)> g_sysv_signal("sysv_signal");
constinit Next<PlainHandler(int, PlainHandler)> g_sigset("sigset");
constinit Next<int(int)> g_sigignore("sigignore");

// These two may be called from a signal handler, where a first lookup would not be safe.
[[gnu::constructor]] void look_up_early() {
  g_sigaction.get();
  g_signal.get();
}

// A vfork child shares this memory but not the handlers, so only this process may change the slots.
constinit std::atomic<pid_t> g_owner{0};
// Holds the pid of its holder, so that a forked child can tell a lock that nobody will release.
constinit std::atomic<pid_t> g_lock{0};

class Locked {
 public:
  Locked() {
    for (const pid_t self = getpid(); g_lock.exchange(self) == self;) sched_yield();
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { g_lock = 0; }

 private:
  SignalsBlocked blocked_;
};

class Slot {
 public:
  explicit constexpr Slot(int signal) : signal_(signal) {}

  bool taken() const { return front_.load() != nullptr; }

  void take(SignalHandler front, void (*on_set)()) {
    const Locked locked;
    Disposition found{};
    if (taken() || g_sigaction.get()(signal_, nullptr, &found) != 0) return;
    on_set_ = on_set;
    front_ = front;
    remember(found);
    install(found);
  }

  int exchange(const Disposition* wanted, Disposition* old) {
    // The program's pointers may fault, so they are used outside the lock.
    const Disposition given = wanted != nullptr ? *wanted : Disposition{};
    Disposition before{};
    const int result = exchange_copies(wanted != nullptr ? &given : nullptr, before);
    if (result == 0 && old != nullptr) *old = before;
    return result;
  }

  PlainHandler handler() const { return handler_of(delivery_.load()); }

  // The handler for one delivery. Takes no lock, unless the handler is for one use only.
  PlainHandler deliver() {
    const uintptr_t seen = delivery_.load();
    return (seen & kOnce) == 0 ? handler_of(seen) : deliver_once();
  }

 private:
  static constexpr uintptr_t kOnce = uintptr_t{1} << 63;
  // The flags in which the kernel's action may differ from the program's.
  static constexpr unsigned kOwnFlags = SA_SIGINFO | SA_RESETHAND | SA_RESTART | SA_ONSTACK | SA_NODEFER;

  static PlainHandler handler_of(uintptr_t word) { return reinterpret_cast<PlainHandler>(word & ~kOnce); }
  static bool catches(const Disposition& action) {
    return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  }

  int exchange_copies(const Disposition* wanted, Disposition& before) {
    const Locked locked;
    const bool mine = taken() && g_owner == getpid();
    if (g_sigaction.get()(signal_, mine ? nullptr : wanted, &before) != 0) return -1;
    if (taken() && before.sa_sigaction == front_) before = program_;
    if (!mine || wanted == nullptr) return 0;
    // Code that went around this wrapper has seen the front handler, and may put it back through it.
    if (wanted->sa_sigaction == front_) return install(program_);

    if (install(*wanted) != 0) return -1;
    // Reading it back gives what the kernel and the C library make of a mask and flags.
    Disposition stored{};
    g_sigaction.get()(signal_, nullptr, &stored);
    stored.sa_handler = wanted->sa_handler;
    stored.sa_flags = static_cast<int>((stored.sa_flags & ~kOwnFlags) | (wanted->sa_flags & kOwnFlags));
    if (on_set_ != nullptr) on_set_();
    remember(stored);
    return 0;
  }

  [[gnu::noinline]] PlainHandler deliver_once() {
    const ErrnoKeeper errno_keeper;
    const Locked locked;
    const uintptr_t seen = delivery_.load();
    if ((seen & kOnce) != 0) {
      program_.sa_handler = SIG_DFL;
      remember(program_);
      install(program_);
    }
    return handler_of(seen);
  }

  void remember(const Disposition& action) {
    program_ = action;
    const bool once = catches(action) && (action.sa_flags & SA_RESETHAND) != 0;
    delivery_ = reinterpret_cast<uintptr_t>(action.sa_handler) | (once ? kOnce : 0);
  }

  // The kernel gets the program's mask and flags, and so sets up each delivery just as the program asked.
  int install(Disposition action) const {
    if (signal_ == SIGTERM && action.sa_handler != SIG_DFL)
      return g_sigaction.get()(signal_, &action, nullptr);
    const unsigned kept =
        catches(action) ? action.sa_flags & ~SA_RESETHAND : (action.sa_flags & ~kOwnFlags) | SA_RESTART;
    action.sa_flags = static_cast<int>(kept | SA_SIGINFO);
    action.sa_sigaction = front_;
    return g_sigaction.get()(signal_, &action, nullptr);
  }

  int signal_;
  std::atomic<SignalHandler> front_{nullptr};
  std::atomic<uintptr_t> delivery_{0};  // the program's handler, and kOnce
  Disposition program_{};               // under the lock
  void (*on_set_)() = nullptr;
};

constinit Slot g_fault(SIGSEGV);
constinit Slot g_trap(SIGTRAP);
constinit Slot g_termination(SIGTERM);

Slot* slot_of(int signal) {
  return signal == SIGSEGV   ? &g_fault
         : signal == SIGTRAP ? &g_trap
         : signal == SIGTERM ? &g_termination
                             : nullptr;
}
bool is_taken(int signal) { return slot_of(signal) != nullptr && slot_of(signal)->taken(); }

// A signal that an instruction raised cannot be ignored.
bool ends_process(PlainHandler handler, const siginfo_t& info) {
  return handler == SIG_DFL || (handler == SIG_IGN && info.si_code > 0);
}

// The signal arrives again when the front handler returns, so a core dump shows the program's own state.
[[gnu::noinline]] void die_of(int signal, siginfo_t* info) {
  const Disposition standard{};
  g_sigaction.get()(signal, &standard, nullptr);
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), signal, info) != 0) raise(signal);
}

// The C library's other ways to set a handler call its sigaction() directly, past the wrapper.
PlainHandler set_handler(int signal, PlainHandler handler, unsigned flags, bool masks_itself) {
  if (handler == SIG_ERR) {
    errno = EINVAL;
    return SIG_ERR;
  }
  Disposition wanted{};
  Disposition old{};
  wanted.sa_handler = handler;
  wanted.sa_flags = static_cast<int>(flags);
  if (masks_itself) sigaddset(&wanted.sa_mask, signal);
  return slot_of(signal)->exchange(&wanted, &old) == 0 ? old.sa_handler : SIG_ERR;
}

PlainHandler set_or_hold(int signal, PlainHandler handler) {
  const bool hold = handler == SIG_HOLD;
  const PlainHandler old = hold ? slot_of(signal)->handler() : set_handler(signal, handler, 0, false);
  sigset_t only{};
  sigset_t before{};
  sigaddset(&only, signal);
  pthread_sigmask(hold ? SIG_BLOCK : SIG_UNBLOCK, &only, &before);
  return old != SIG_ERR && sigismember(&before, signal) != 0 ? SIG_HOLD : old;
}

}  // namespace

void take_signal(int signal, SignalHandler front, void (*on_set)()) {
  if (is_taken(signal)) return;
  if (g_owner.exchange(getpid()) == 0) pthread_atfork(nullptr, nullptr, [] { g_owner = getpid(); });
  slot_of(signal)->take(front, on_set);
}

bool is_fatal(int signal, const siginfo_t& info) { return ends_process(slot_of(signal)->handler(), info); }

void die_now(int signal) {
  const Disposition standard{};
  const SignalMask only = bit_of(signal);
  g_sigaction.get()(signal, &standard, nullptr);
  syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &only, nullptr, sizeof only);
  raise(signal);
}

void pass_on(int signal, siginfo_t* info, void* context) {
  const PlainHandler handler = slot_of(signal)->deliver();
  if (ends_process(handler, *info)) return die_of(signal, info);
  // The kernel, too, passes all three arguments to either kind of handler.
  if (handler != SIG_IGN)
    reinterpret_cast<SignalHandler>(reinterpret_cast<void*>(handler))(signal, info, context);
}

// Each has a name of its own in C++, since the C library's headers declare some of these and rename others.
#define EXPORTED_AS(symbol) asm(#symbol) __attribute__((visibility("default")))
#define ALSO_EXPORTED_AS(symbol, first) EXPORTED_AS(symbol) __attribute__((alias(#first)))

int wrap_sigaction(int signal, const Disposition* wanted, Disposition* old) EXPORTED_AS(sigaction);
int wrap_inner_sigaction(int, const Disposition*, Disposition*) ALSO_EXPORTED_AS(__sigaction, sigaction);
PlainHandler wrap_signal(int signal, PlainHandler handler) EXPORTED_AS(signal);
PlainHandler wrap_bsd_signal(int, PlainHandler) ALSO_EXPORTED_AS(bsd_signal, signal);
PlainHandler wrap_ssignal(int, PlainHandler) ALSO_EXPORTED_AS(ssignal, signal);
PlainHandler wrap_sysv_signal(int signal, PlainHandler handler) EXPORTED_AS(sysv_signal);
PlainHandler wrap_iso_signal(int, PlainHandler) ALSO_EXPORTED_AS(__sysv_signal, sysv_signal);
PlainHandler wrap_sigset(int signal, PlainHandler handler) EXPORTED_AS(sigset);
int wrap_sigignore(int signal) EXPORTED_AS(sigignore);

int wrap_sigaction(int signal, const Disposition* wanted, Disposition* old) {
  Slot* slot = slot_of(signal);
  return slot != nullptr ? slot->exchange(wanted, old) : g_sigaction.get()(signal, wanted, old);
}

PlainHandler wrap_signal(int signal, PlainHandler handler) {
  return is_taken(signal) ? set_handler(signal, handler, SA_RESTART, true) : g_signal.get()(signal, handler);
}

PlainHandler wrap_sysv_signal(int signal, PlainHandler handler) {
  return is_taken(signal) ? set_handler(signal, handler, SA_RESETHAND | SA_NODEFER, false)
                          : g_sysv_signal.get()(signal, handler);
}

PlainHandler wrap_sigset(int signal, PlainHandler handler) {
  return is_taken(signal) ? set_or_hold(signal, handler) : g_sigset.get()(signal, handler);
}

int wrap_sigignore(int signal) {
  if (!is_taken(signal)) return g_sigignore.get()(signal);
  return set_handler(signal, SIG_IGN, 0, false) == SIG_ERR ? -1 : 0;
}

}  // namespace memguard
