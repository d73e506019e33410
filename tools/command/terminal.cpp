#include "tools/command/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "analysis/text.h"

namespace memguard::command {
namespace {

bool wants_colour(int descriptor) {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return (no_colour == nullptr || *no_colour == '\0') && isatty(descriptor) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

size_t visible_width(std::string_view text) {
  size_t width = 0;
  bool in_code = false;
  for (const char letter : text) {
    in_code |= letter == '\x1b';
    width += !in_code && (letter & 0xc0) != 0x80;
    in_code &= letter != 'm';
  }
  return width;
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

std::string columns(const std::vector<Row>& rows, std::string_view indent) {
  // One long template name must not push every other line's place off the screen.
  constexpr size_t kWidestAligned = 56;
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      const size_t width = visible_width(row[i]);
      if (width <= kWidestAligned) widths[i] = std::max(widths[i], width);
    }
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0 && row[i].empty()) continue;
      line.append(row[i]).append(widths[i] - std::min(widths[i], visible_width(row[i])) + 2, ' ');
    }
    append(text, line.substr(0, line.find_last_not_of(' ') + 1), '\n');
  }
  return text;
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

void write_output(std::string_view text, const std::string& path) {
  const bool to_file = !path.empty() && path != "-";
  std::FILE* file = to_file ? std::fopen(path.c_str(), "we") : stdout;
  bool written = file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file != nullptr) written = (to_file ? std::fclose(file) : std::fflush(file)) == 0 && written;
  if (!written)
    throw Error(concat("cannot write ", to_file ? path : "the output", ": ", std::strerror(errno)));
}

void complain(std::string_view text) {
  std::fputs(concat("memguard: ", printable(text), '\n').c_str(), stderr);
}

}  // namespace memguard::command
