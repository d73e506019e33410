// Finding the preload library, and starting a program under it.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace memguard::command {

std::string own_executable();
// The log that this process would write.
std::string own_log_path(std::string_view pattern);

// The library that was installed or built with this command, wherever that tree lies now. Throws Error.
std::string find_library();

// Adds the library to this process's LD_PRELOAD, for its children. Throws Error.
void add_preload(const std::string& library);
// After that: puts the host heap's library, which lies beside it, in front of any allocator.
void add_heap_preload(const std::string& library);

// The file that `execvp` would run; empty if there is none.
std::string find_program(const std::string& name);

// Why `path` cannot be made or appended to; empty if it can.
std::string write_problem(const std::string& path);

struct Ending {
  int status = 0;  // as from waitpid
  int exec_error = 0;
  int pid = 0;
};
// Runs the program to its end. Signals that other processes send to this one are passed on.
// `prepare` runs in the child.
Ending run_to_end(const std::vector<std::string>& command, const std::function<void()>& prepare = {});

// "SIGSEGV".
std::string signal_name(int number);

}  // namespace memguard::command
