#include "tools/command/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace memguard::command {
namespace {

bool wants_colour(int descriptor) {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return (no_colour == nullptr || *no_colour == '\0') && isatty(descriptor) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

Palette::Palette(Colour colour, int descriptor)
    : enabled_(colour == Colour::kAlways || (colour == Colour::kAuto && wants_colour(descriptor))) {}

std::string Palette::paint(std::string_view code, std::string_view text) const {
  return enabled_ && !text.empty() ? concat("\x1b[", code, 'm', text, "\x1b[0m") : std::string(text);
}

std::string Palette::action(std::string_view action, std::string_view text) const {
  return action == "fixed" ? good(text) : action == "refused" ? bad(text) : wary(text);
}

std::string wrapped(std::string_view text, std::string_view indent) {
  constexpr size_t kColumns = 100;
  std::string lines;
  std::string line;
  for (const std::string_view word : split(text, ' ')) {
    if (!line.empty() && indent.size() + line.size() + word.size() >= kColumns) {
      append(lines, indent, line, '\n');
      line.clear();
    }
    append(line, line.empty() ? "" : " ", word);
  }
  return concat(lines, indent, line, '\n');
}

void write_to(const std::string& path, const std::function<void(const TextSink&)>& produce) {
  std::FILE* file = path.empty() || path == "-" ? stdout : nullptr;
  const auto check = [&](bool written) {
    if (!written)
      throw Error(concat("cannot write ", file == stdout ? "the output" : path, ": ", std::strerror(errno)));
  };
  produce([&](std::string_view text) {
    if (file == nullptr) file = std::fopen(path.c_str(), "we");
    check(file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size());
  });
  check((file == stdout ? std::fflush(file) : std::fclose(file)) == 0);
}

void write_output(std::string_view text) {
  write_to("-", [&](const TextSink& sink) { sink(text); });
}

void complain(std::string_view text) {
  std::fputs(concat("memguard: ", printable(text), '\n').c_str(), stderr);
}

}  // namespace memguard::command
