// The kernel raises no signal for a watched page: it fails the system call. So at the level `deep` the calls
// that move data open their buffers first, and no thread blocks SIGSEGV. At other levels each is one jump.
#include <sys/socket.h>
#include <sys/uio.h>

#include <climits>
#include <csignal>

#include "analysis/core/text/text.h"
#include "interpose/attach/next.h"
#include "interpose/deep/watches.h"

namespace memguard {
namespace {

using Argument = uintptr_t;
using Given = std::array<Argument, 6>;
using Function = long(Argument, Argument, Argument, Argument, Argument, Argument);

constinit bool g_deep = false;

// Threads block signals, and block in calls, before memguard has started.
[[gnu::constructor]] void read_level() {
  const char* level = std::getenv("MEMGUARD_LEVEL");
  g_deep = level != nullptr && folded(level) == "deep";
}

// Keeps a call's pinned buffers open for as long as it lives, even if a copy is queued meanwhile.
class Buffers {
 public:
  Buffers(const std::string_view& call, Access access) : call_(call), access_(access) {}
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;
  ~Buffers() {
    const ErrnoKeeper errno_keeper;
    if (watches_ != nullptr) watches_->release(this);
  }

  void add(Argument address, Size size) {
    Runtime* runtime = Runtime::current();
    if (runtime == nullptr || runtime->options.level != Level::deep || size == 0 ||
        !runtime->table.may_hold(address))
      return;
    // memguard's own calls may be made under the table's lock, and are never given a watched page.
    if (t_thread != nullptr && t_thread->inside) return;
    if ((runtime->table.sight(address).entry.flags & flag::kHost) == 0) return;
    const ErrnoKeeper errno_keeper;
    const Scope scope;
    even_after_trouble(*runtime, [&] {
      const Range bytes = Range::of(address, size);
      watches_ = &Watches::of(*runtime);
      if (scope && !scope.thread().in_host_function)
        watches_->settle(scope.thread(), bytes, access_, &call_,
                         [&] { return CallSite(scope.thread(), call_).stack(); });
      watches_->hold(this, bytes);
    });
  }
  void add(const iovec* parts, size_t count) {
    if (parts == nullptr || count > IOV_MAX) return;
    for (const iovec& part : std::span(parts, count)) add(address_of(part.iov_base), part.iov_len);
  }

 private:
  const std::string_view& call_;
  Access access_;
  Watches* watches_ = nullptr;
};

// Where a call has its buffers.
using Shape = void (*)(Buffers&, const Given&);
void plain(Buffers& buffers, const Given& words) { buffers.add(words[0], words[1]); }
void after_file(Buffers& buffers, const Given& words) { buffers.add(words[1], words[2]); }
void items(Buffers& buffers, const Given& words) {
  buffers.add(words[0], (Checked(words[1]) * words[2]).saturated());
}
void checked_items(Buffers& buffers, const Given& words) {
  buffers.add(words[0], (Checked(words[2]) * words[3]).saturated());
}
void parts(Buffers& buffers, const Given& words) {
  buffers.add(static_cast<const iovec*>(pointer_to(words[1])), static_cast<unsigned>(words[2]));
}
void message(Buffers& buffers, const Given& words) {
  if (const auto* header = static_cast<const msghdr*>(pointer_to(words[1])))
    buffers.add(header->msg_iov, header->msg_iovlen);
}

[[gnu::noinline]] long with_open_buffers(Function* next, const std::string_view& call, Access access,
                                         Shape shape, const Given& words) {
  if (next == nullptr) {
    errno = ENOSYS;
    return -1;
  }
  Buffers buffers(call, access);
  shape(buffers, words);
  return std::apply(next, words);
}

using SetMask = int(int, const sigset_t*, sigset_t*);

int set_mask(Next<SetMask>& next, int how, const sigset_t* wanted, sigset_t* old) {
  if (!g_deep || wanted == nullptr || how == SIG_UNBLOCK) return next.get()(how, wanted, old);
  sigset_t given = *wanted;
  sigdelset(&given, SIGSEGV);
  return next.get()(how, &given, old);
}

}  // namespace

// An old C library lacks some of these, and a failed lookup leaves an error for the program to find.
#define LOOKED_UP(symbol, Signature)                         \
  static constinit Next<Signature> g_next_##symbol(#symbol); \
  [[gnu::constructor]] static void look_up_##symbol() {      \
    if (g_next_##symbol.get() == nullptr) dlerror();         \
  }

// Every argument is an integer or a pointer, so all are passed on as words.
#define MOVES_DATA(symbol, access, shape)                                                             \
  LOOKED_UP(symbol, Function)                                                                         \
  long wrap_##symbol(Argument, Argument, Argument, Argument, Argument, Argument) EXPORTED_AS(symbol); \
  long wrap_##symbol(Argument a, Argument b, Argument c, Argument d, Argument e, Argument f) {        \
    static constexpr std::string_view kName = #symbol;                                                \
    Function* next = g_next_##symbol.get();                                                           \
    if (!g_deep && next != nullptr) return next(a, b, c, d, e, f);                                    \
    return with_open_buffers(next, kName, Access::access, shape, {a, b, c, d, e, f});                 \
  }

MOVES_DATA(read, write, after_file)
MOVES_DATA(pread, write, after_file)
MOVES_DATA(pread64, write, after_file)
MOVES_DATA(recv, write, after_file)
MOVES_DATA(recvfrom, write, after_file)
MOVES_DATA(__read_chk, write, after_file)
MOVES_DATA(__pread_chk, write, after_file)
MOVES_DATA(__pread64_chk, write, after_file)
MOVES_DATA(__recv_chk, write, after_file)
MOVES_DATA(__recvfrom_chk, write, after_file)
MOVES_DATA(readv, write, parts)
MOVES_DATA(preadv, write, parts)
MOVES_DATA(preadv64, write, parts)
MOVES_DATA(preadv64v2, write, parts)
MOVES_DATA(recvmsg, write, message)
MOVES_DATA(fread, write, items)
MOVES_DATA(fread_unlocked, write, items)
MOVES_DATA(__fread_chk, write, checked_items)
MOVES_DATA(getrandom, write, plain)
MOVES_DATA(write, read, after_file)
MOVES_DATA(pwrite, read, after_file)
MOVES_DATA(pwrite64, read, after_file)
MOVES_DATA(send, read, after_file)
MOVES_DATA(sendto, read, after_file)
MOVES_DATA(writev, read, parts)
MOVES_DATA(pwritev, read, parts)
MOVES_DATA(pwritev64, read, parts)
MOVES_DATA(pwritev64v2, read, parts)
MOVES_DATA(sendmsg, read, message)
MOVES_DATA(fwrite, read, items)
MOVES_DATA(fwrite_unlocked, read, items)

LOOKED_UP(sigprocmask, SetMask)
LOOKED_UP(pthread_sigmask, SetMask)
int wrap_sigprocmask(int how, const sigset_t* wanted, sigset_t* old) EXPORTED_AS(sigprocmask);
int wrap_pthread_sigmask(int how, const sigset_t* wanted, sigset_t* old) EXPORTED_AS(pthread_sigmask);
int wrap_sigprocmask(int how, const sigset_t* wanted, sigset_t* old) {
  return set_mask(g_next_sigprocmask, how, wanted, old);
}
int wrap_pthread_sigmask(int how, const sigset_t* wanted, sigset_t* old) {
  return set_mask(g_next_pthread_sigmask, how, wanted, old);
}

}  // namespace memguard
