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
  constexpr size_t kWidth = 100;
  std::string lines;
  std::string line;
  for (const std::string_view word : split(text, ' ')) {
    if (!line.empty() && indent.size() + line.size() + word.size() >= kWidth) {
      append(lines, indent, line, '\n');
      line.clear();
    }
    append(line, line.empty() ? "" : " ", word);
  }
  return concat(lines, indent, line, '\n');
}

void Output::check(bool written) const {
  if (!written)
    throw Error(concat("cannot write ", path_.empty() ? "the output" : path_, ": ", std::strerror(errno)));
}

void Output::write(std::string_view text) {
  if (file_ == nullptr) file_ = path_.empty() ? stdout : std::fopen(path_.c_str(), "we");
  check(file_ != nullptr && std::fwrite(text.data(), 1, text.size(), file_) == text.size());
}

void Output::close() { check((path_.empty() ? std::fflush(file_) : std::fclose(file_)) == 0); }

void write_output(std::string_view text) {
  Output output("-");
  output.write(text);
  output.close();
}

void complain(std::string_view text) {
  std::fputs(concat("memguard: ", printable(text), '\n').c_str(), stderr);
}

}  // namespace memguard::command
