// Building text, colouring it, and writing it out.
#pragma once

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace memguard::command {

// Ends the command with its text on stderr, and with kExitTrouble.
class Error : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

constexpr int kExitClean = 0;
constexpr int kExitFindings = 1;
constexpr int kExitTrouble = 2;

inline void append_one(std::string& text, std::string_view part) { text += part; }
inline void append_one(std::string& text, char part) { text += part; }
template <std::integral Number>
void append_one(std::string& text, Number part) {
  text += std::to_string(part);
}
template <typename... Parts>
void append(std::string& text, const Parts&... parts) {
  (append_one(text, parts), ...);
}
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  append(text, parts...);
  return text;
}

template <typename Parts>
std::string joined(const Parts& parts, std::string_view separator) {
  std::string text;
  for (const auto& part : parts) append(text, text.empty() ? "" : separator, part);
  return text;
}

enum class Colour : uint8_t { kAuto, kAlways, kNever };

// Each method takes text that is already printable.
class Palette {
 public:
  Palette(Colour colour, int descriptor);

  std::string bold(std::string_view text) const { return paint("1", text); }
  std::string faint(std::string_view text) const { return paint("2", text); }
  std::string place(std::string_view text) const { return paint("36", text); }
  std::string bad(std::string_view text) const { return paint("1;31", text); }
  std::string wary(std::string_view text) const { return paint("1;33", text); }
  std::string good(std::string_view text) const { return paint("1;32", text); }
  // In the colour of what memguard did.
  std::string action(std::string_view action, std::string_view text) const;

 private:
  std::string paint(std::string_view code, std::string_view text) const;
  bool enabled_;
};

// Lines whose cells are lined up. Colour codes take no room.
using Row = std::vector<std::string>;
std::string columns(const std::vector<Row>& rows, std::string_view indent);
// A paragraph broken at spaces.
std::string wrapped(std::string_view text, std::string_view indent);

// Writes to the file, or to stdout if `path` is empty or "-". Throws Error.
void write_output(std::string_view text, const std::string& path = {});
// "memguard: ..." on stderr, made printable.
void complain(std::string_view text);

}  // namespace memguard::command
