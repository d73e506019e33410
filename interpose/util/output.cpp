#include "interpose/util/output.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "interpose/util/errno_keeper.h"

namespace memguard {
namespace {

// A closed pipe or a file size limit would kill the program with a signal. So block those, and take back what
// we raise. Leaves in `text` what was not written.
int write_all(int fd, std::string_view& text) {
  sigset_t deadly;
  sigset_t before;
  sigset_t pending;
  sigemptyset(&deadly);
  sigaddset(&deadly, SIGPIPE);
  sigaddset(&deadly, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &deadly, &before);
  sigpending(&pending);
  int error = 0;
  while (!text.empty() && error == 0) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written > 0) text.remove_prefix(written);
    if (written == 0 || (written < 0 && errno != EINTR)) error = written == 0 ? ENOSPC : errno;
  }
  const int raised = error == EPIPE ? SIGPIPE : error == EFBIG ? SIGXFSZ : 0;
  if (raised != 0 && sigismember(&pending, raised) == 0) {
    sigemptyset(&deadly);
    sigaddset(&deadly, raised);
    const timespec now{};
    sigtimedwait(&deadly, nullptr, &now);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

// These are links by nature, and only the process itself decides where they lead.
bool is_own_descriptor(std::string_view path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/self/fd/");
}

bool same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

constinit struct stat g_first_stderr {};
constinit std::atomic<bool> g_first_stderr_noted{false};

[[gnu::constructor]] void note_first_stderr() {
  const ErrnoKeeper errno_keeper;
  fstat(STDERR_FILENO, &g_first_stderr);
  g_first_stderr_noted = true;
}

// Once a program has closed its stderr, any file or socket that it opens may get the number, and a message
// would spoil its data. A redirection on purpose is made with dup2, and so shows by its original.
bool stderr_is_for_messages() {
  struct stat now {};
  if (!g_first_stderr_noted) return true;
  if (fstat(STDERR_FILENO, &now) != 0) return false;
  if (same_file(now, g_first_stderr) || isatty(STDERR_FILENO) != 0) return true;
  if (fcntl(STDERR_FILENO, F_GETFD) != 0) return false;
  const int flags = fcntl(STDERR_FILENO, F_GETFL);
  for (int fd = 0; fd < 256; ++fd) {
    struct stat other {};
    if (fd != STDERR_FILENO && fstat(fd, &other) == 0 && same_file(now, other) && fcntl(fd, F_GETFL) == flags)
      return true;
  }
  return false;
}

}  // namespace

std::string_view append_to_file(const std::string& path, std::string_view& text) {
  const bool trusted = is_own_descriptor(path);
  // O_NONBLOCK: opening a pipe that nobody reads must not hang.
  const int fd = open(
      path.c_str(),
      O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | (trusted ? 0 : O_NOFOLLOW), 0600);
  if (fd < 0 && errno == ELOOP) return "it is a symbolic link, which memguard does not follow";
  if (fd < 0) return errno == ENXIO ? "it is a socket, or a pipe that nobody reads" : std::strerror(errno);
  struct stat status {};
  fstat(fd, &status);
  const char* problem = "";
  if (!trusted && !S_ISCHR(status.st_mode) && status.st_uid != geteuid()) {
    problem = "it belongs to another user";
  } else if (!trusted && status.st_nlink > 1) {
    problem = "it is a hard link to another file";
  } else {
    if (!S_ISREG(status.st_mode)) fcntl(fd, F_SETFL, O_APPEND);
    if (const int error = write_all(fd, text)) problem = std::strerror(error);
  }
  close(fd);
  return problem;
}

void make_folders_for(const std::string& path) {
  if (access(path.substr(0, path.rfind('/') + 1).c_str(), F_OK) == 0) return;
  for (size_t end = 0; (end = path.find('/', end + 1)) != std::string::npos;)
    mkdir(path.substr(0, end).c_str(), 0777);
}

void write_to_stderr(std::string_view text) {
  if (stderr_is_for_messages()) write_all(STDERR_FILENO, text);
}

}  // namespace memguard
