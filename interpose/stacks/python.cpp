#include "interpose/stacks/python.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "analysis/text.h"
#include "interpose/stacks/python_frames.h"

namespace memguard {
namespace {

// The dump that faulthandler uses. It is made for signal handlers: it takes no lock and touches no reference
// count, and our own thread's frames cannot change while it is in this call.
using Dump = void(int fd, void* thread);

Dump* find_dump() {
  Dump* dump = python_symbol<Dump>("PyUnstable_DumpTraceback");
  return dump != nullptr ? dump : python_symbol<Dump>("_Py_DumpTraceback");
}

void append_utf8(std::string& text, unsigned long code) {
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(extra == 0 ? code : (0xff80 >> extra & 0xff) | code >> 6 * extra);
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

// The dump spells other than printable ASCII as \xNN, \uNNNN or \UNNNNNNNN.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const char form = text[i] == '\\' && i + 1 < text.size() ? text[i + 1] : '\0';
    const size_t length = form == 'x' ? 2 : form == 'u' ? 4 : form == 'U' ? 8 : 0;
    const std::string digits(length == 0 ? "" : text.substr(i + 2, length));
    if (length == 0 || digits.size() != length ||
        digits.find_first_not_of("0123456789abcdef") != std::string::npos) {
      plain += text[i];
      continue;
    }
    append_utf8(plain, std::strtoul(digits.c_str(), nullptr, 16));
    i += length + 1;
  }
  return plain;
}

}  // namespace

std::string python_traceback() {
  const auto initialized = python_symbol<int()>("Py_IsInitialized");
  if (initialized == nullptr || initialized() == 0) return {};
  const auto this_thread = python_symbol<void*()>("PyGILState_GetThisThreadState");
  void* thread = this_thread != nullptr ? this_thread() : nullptr;
  if (thread == nullptr) return {};
  Dump* dump = find_dump();
  if (dump == nullptr) return read_python_frames(thread);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return {};

  dump(ends[1], thread);
  std::string text;
  std::array<char, 512> buffer{};
  for (ssize_t got = 0; (got = read(ends[0], buffer.data(), buffer.size())) > 0;)
    text.append(buffer.data(), got);
  close(ends[0]);
  close(ends[1]);
  return text;
}

std::vector<PythonFrame> parse_traceback(std::string_view text) {
  constexpr std::string_view kFile = "  File \"";
  constexpr std::string_view kLine = "\", line ";
  constexpr std::string_view kFunction = " in ";
  std::vector<PythonFrame> frames;
  for (const std::string_view line : split(text, '\n')) {
    const size_t number = line.rfind(kLine);
    const size_t function = line.find(kFunction, number);
    if (!line.starts_with(kFile) || function == std::string_view::npos || number < kFile.size()) continue;
    frames.push_back({unescaped(line.substr(kFile.size(), number - kFile.size())),
                      static_cast<unsigned>(std::strtoul(&line[number + kLine.size()], nullptr, 10)),
                      unescaped(line.substr(function + kFunction.size()))});
  }
  return frames;
}

}  // namespace memguard
