#include "tests/simulators/cuda/switches.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace memguard::sim {
namespace {

// Plain data: a thread_local with a destructor would keep dlclose from unloading the library.
thread_local char details[400];

// A test that misspells a switch would otherwise pass without testing anything.
[[noreturn]] void bad_switch(const char* name, const std::string& value, const char* wanted) {
  std::fprintf(stderr, "cudasim: %s is '%s', but must be %s\n", name, value.c_str(), wanted);
  _exit(2);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int parse_version(const std::string& text) {
  char* end = nullptr;
  long version = std::strtol(text.c_str(), &end, 10);
  if (*end == '.') version = version * 1000 + std::strtol(end + 1, &end, 10) * 10;
  if (*end != '\0' || version < 11030 || version > 99990) {
    bad_switch("CUDASIM_DRIVER_VERSION", text, "like 12.4 or 12040");
  }
  return static_cast<int>(version);
}

size_t parse_count(const char* name, size_t otherwise) {
  const std::string text = variable(name);
  if (text.empty()) return otherwise;
  char* end = nullptr;
  const long count = std::strtol(text.c_str(), &end, 10);
  if (*end != '\0' || count < 1) bad_switch(name, text, "1 or more");
  return count;
}

PeerPath parse_peer(const std::string& text) {
  if (text.empty() || text == "ok") return PeerPath::kWorks;
  if (text == "none") return PeerPath::kNone;
  if (text == "corrupt") return PeerPath::kCorrupts;
  bad_switch("CUDASIM_PEER", text, "ok, none or corrupt");
}

Injection parse_injection(const std::string& text) {
  const size_t colon = text.find(':');
  if (colon != std::string::npos) {
    Injection injection{.function = text.substr(0, colon)};
    char* end = nullptr;
    injection.nth = std::strtoul(&text[colon + 1], &end, 10);
    injection.and_later = *end == '+';
    if (injection.and_later) ++end;
    const long code = *end == ':' ? std::strtol(end + 1, &end, 10) : 0;
    if (*end == '\0' && injection.nth > 0 && code > 0 && code <= CUDA_ERROR_UNKNOWN) {
      injection.code = static_cast<CUresult>(code);
      return injection;
    }
  }
  bad_switch("CUDASIM_FAIL", text, "FUNCTION:N:CODE or FUNCTION:N+:CODE");
}

bool matches(const std::string& pattern, const Entry& entry) {
  if (pattern.ends_with('*')) return std::strncmp(entry.symbol, pattern.c_str(), pattern.size() - 1) == 0;
  return pattern == entry.name || pattern == entry.symbol;
}

}  // namespace

Switches::Switches() : peer(parse_peer(variable("CUDASIM_PEER"))), trace_path(variable("CUDASIM_TRACE")) {
  const std::string version = variable("CUDASIM_DRIVER_VERSION");
  if (!version.empty()) driver_version = parse_version(version);
  queue_length = parse_count("CUDASIM_QUEUE_LENGTH", queue_length);
  early_reads = parse_count("CUDASIM_EARLY_READS", 0) != 0;
  launches_block = variable("CUDA_LAUNCH_BLOCKING") == "1";
  const std::string list = variable("CUDASIM_FAIL");
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find(',', start), list.size());
    injections.push_back(parse_injection(list.substr(start, end - start)));
    start = end + 1;
  }
}

CUresult injected_failure(const Entry& entry) {
  CUresult result = CUDA_SUCCESS;
  for (Injection& injection : switches().injections) {
    if (!matches(injection.function, entry)) continue;
    ++injection.calls;
    if (injection.and_later ? injection.calls >= injection.nth : injection.calls == injection.nth) {
      result = injection.code;
    }
  }
  return result;
}

void trace(const char* format, ...) {
  if (switches().trace_path.empty()) return;
  const size_t used = std::strlen(details);
  if (used + 2 > sizeof details) return;
  details[used] = ' ';
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(details + used + 1, sizeof details - used - 1, format, arguments);
  va_end(arguments);
}

void finish_trace(const Entry& entry, CUresult result) {
  if (switches().trace_path.empty()) return;
  // Opened for each line, since programs under test close and reuse descriptors.
  const int file = open(switches().trace_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (file < 0) bad_switch("CUDASIM_TRACE", switches().trace_path, "a file that can be written");
  dprintf(file, "%s%s result=%d\n", entry.symbol, details, result);
  close(file);
  details[0] = '\0';
}

}  // namespace memguard::sim
