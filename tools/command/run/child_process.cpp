#include "tools/command/run/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "analysis/core/options/options.h"
#include "tools/command/terminal.h"

namespace memguard::command {
namespace {

constexpr std::string_view kLibraryName = "libmemguard.so";
// What people, shells and batch systems send to end, warn or wake a job.
constexpr int kForwardedSignals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,  SIGUSR2,
                                     SIGALRM, SIGABRT, SIGXCPU, SIGURG,  SIGWINCH, SIGCONT};

std::string folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

void append_to_variable(const char* name, std::string_view item) {
  const char* before = std::getenv(name);
  setenv(name, (before != nullptr && *before != '\0' ? concat(before, ':', item) : std::string(item)).c_str(),
         1);
}

}  // namespace

std::string own_executable() {
  std::error_code error;
  std::string path = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) throw Error("cannot tell where this command lies: /proc/self/exe: " + error.message());
  return path;
}

std::string own_log_path(std::string_view pattern) {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return expand_log_path(pattern, getpid(), name.data(), launcher_rank(environ));
}

std::string find_library() {
  const std::string root = folder_of(folder_of(own_executable()));
  std::vector<std::string> tried;
  for (const std::string_view folder :
       {"lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "bin"}) {
    tried.push_back(concat(root == "/" ? "" : root, '/', folder));
    std::string path = concat(tried.back(), '/', kLibraryName);
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  throw Error(concat(kLibraryName, " is not beside this command. Looked in ", joined(tried, ", "), '.'));
}

void add_preload(const std::string& library) {
  // AddressSanitizer's shared runtime refuses to start behind any preload, lest that replace malloc. memguard
  // does not.
  append_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
  const char* current = std::getenv("LD_PRELOAD");
  if (current != nullptr && std::string_view(current).find(kLibraryName) != std::string_view::npos) return;
  // The loader cuts LD_PRELOAD at spaces and colons, and LD_LIBRARY_PATH at colons and semicolons.
  // memguard goes last, because sanitizers insist on being first.
  if (library.find_first_of(" :") == std::string::npos) return append_to_variable("LD_PRELOAD", library);
  if (library.find_first_of(":;") != std::string::npos) {
    throw Error(concat("the loader cannot preload ", library,
                       " because of the punctuation in its path. Move memguard to another folder."));
  }
  append_to_variable("LD_LIBRARY_PATH", folder_of(library));
  append_to_variable("LD_PRELOAD", kLibraryName);
}

void add_heap_preload(const std::string& library) {
  constexpr std::string_view kName = "libmemguard-heap.so";
  const std::string path = concat(folder_of(library), '/', kName);
  const char* current = std::getenv("LD_PRELOAD");
  if (current == nullptr || std::string_view(current).find(kName) != std::string_view::npos) return;
  if (access(path.c_str(), R_OK) != 0) throw Error(concat(kName, " is not beside ", library, '.'));
  setenv("LD_PRELOAD",
         concat(path.find(' ') == std::string::npos ? path : std::string(kName), ':', current).c_str(), 1);
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : split(folders != nullptr ? folders : "/bin:/usr/bin", ':')) {
    std::string path = concat(folder.empty() ? "." : folder, '/', name);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

std::string write_problem(const std::string& path) {
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) return concat(path, " is a folder; name a file in it");
  if (!exists && errno != ENOENT) return concat(path, ": ", std::strerror(errno));
  // The library makes the folders that are missing.
  std::string checked = path;
  while (access(checked.c_str(), F_OK) != 0 && errno == ENOENT && checked != ".")
    checked = folder_of(checked);
  return access(checked.c_str(), W_OK) == 0 ? "" : concat(checked, ": ", std::strerror(errno));
}

Ending run_to_end(const std::vector<std::string>& command, const std::function<void()>& prepare) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  // Signals are blocked and waited for, so the child inherits every disposition unchanged (nohup's, say).
  sigset_t awaited;
  sigset_t original;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGCHLD);
  for (const int number : kForwardedSignals) sigaddset(&awaited, number);
  sigprocmask(SIG_BLOCK, &awaited, &original);
  const auto child_handler = std::signal(SIGCHLD, SIG_DFL);

  std::array<int, 2> failure{};
  const pid_t parent = getpid();
  const pid_t child = pipe2(failure.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) throw Error(concat("cannot start ", command[0], ": ", std::strerror(errno)));
  if (child == 0) {
    // SIGKILL cannot be passed on, and must not leave the program running on its GPU.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(kExitTrouble);
    std::signal(SIGCHLD, child_handler);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    if (prepare) prepare();
    execvp(words[0], words.data());
    const int error = errno;
    _exit(write(failure[1], &error, sizeof error) < 0 ? kExitTrouble : EXIT_FAILURE);
  }

  Ending ending{.pid = child};
  close(failure[1]);
  if (read(failure[0], &ending.exec_error, sizeof ending.exec_error) <= 0) ending.exec_error = 0;
  close(failure[0]);
  while (waitpid(child, &ending.status, WNOHANG) == 0) {
    siginfo_t about{};
    const int number = sigwaitinfo(&awaited, &about);
    // The terminal signals its whole foreground group, so the child has those already. A hang-up
    // goes to the session's leader alone.
    const bool sent_to_both = about.si_code == SI_KERNEL && (number != SIGHUP || getsid(0) != parent);
    if (number > 0 && number != SIGCHLD && !sent_to_both && about.si_pid != child) kill(child, number);
  }
  // Whatever was meant for the program is spent; later signals act on this process again.
  constexpr timespec kNoWait{};
  while (sigtimedwait(&awaited, nullptr, &kNoWait) > 0) continue;
  sigprocmask(SIG_SETMASK, &original, nullptr);
  return ending;
}

std::string signal_name(int number) {
  // As Linux numbers them. Old C libraries have no function for this.
  const auto names = split(
      "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP "
      "TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH POLL PWR SYS",
      ' ');
  return number >= 1 && number <= std::ssize(names) ? concat("SIG", names[number - 1])
                                                    : concat("signal ", number);
}

}  // namespace memguard::command
