// Colouring text, and writing it out.
#pragma once

#include <stdexcept>

#include "analysis/core/text/json.h"

namespace memguard::command {

// Ends the command with its text on stderr, and with kExitTrouble.
class Error : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

constexpr int kExitClean = 0;
constexpr int kExitFindings = 1;
constexpr int kExitTrouble = 2;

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

// A paragraph broken at spaces.
std::string wrapped(std::string_view text, std::string_view indent);

// Writes all that `produce` gives its sink to the file, or to stdout if `path` is empty or "-". A file is
// made at the first write. Throws Error.
void write_to(const std::string& path, const std::function<void(const TextSink&)>& produce);
// To stdout, at once.
void write_output(std::string_view text);
// "memguard: ..." on stderr, made printable.
void complain(std::string_view text);

}  // namespace memguard::command
