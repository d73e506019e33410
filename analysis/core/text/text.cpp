#include "analysis/core/text/text.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/nowide/utf/convert.hpp>
#include <charconv>
#include <numeric>

namespace memguard {
namespace {

namespace utf = boost::nowide::utf;

constexpr std::string_view kSpace = " \t\r\n\v\f";

bool steers_terminal(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

// Copies `text` to `out`. Each character that `is_special` names, and each byte that starts no valid
// character, goes through `replace`.
template <class IsSpecial, class Replace>
void append_replacing(std::string& out, std::string_view text, IsSpecial is_special, Replace replace) {
  const char* copied = text.begin();
  for (const char* next = copied; next != text.end();) {
    const char* start = next;
    const char32_t code = utf::utf_traits<char>::decode(next, text.end());
    const bool broken = !utf::is_valid_codepoint(code);
    if (!broken && !is_special(code)) continue;
    out.append(copied, start).append(replace(broken ? static_cast<unsigned char>(*start) : code, broken));
    copied = next = broken ? start + 1 : next;
  }
  out.append(copied, text.end());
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

std::string size_text(uint64_t bytes) {
  constexpr std::array kUnits = {" B", " KiB", " MiB", " GiB", " TiB"};
  size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return std::to_string(bytes) + kUnits[unit];
}

std::string duration_text(uint64_t microseconds) {
  if (microseconds < 1'000) return concat(microseconds, " µs");
  if (microseconds < 1'000'000) return concat(microseconds / 1'000, " ms");
  return concat(microseconds / 1'000'000, '.', microseconds / 100'000 % 10, " s");
}

std::string hex_text(uint64_t value) { return fmt::format("{:#x}", value); }

std::string count_text(uint64_t count, std::string_view singular, std::string_view plural) {
  std::string text = std::to_string(count) + ' ';
  if (count == 1) return text.append(singular);
  return plural.empty() ? text.append(singular).append("s") : text.append(plural);
}

std::string printable(std::string_view text) {
  std::string out;
  append_replacing(out, text, steers_terminal, [](unsigned code, bool broken) {
    return broken || code < 0x80 ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
  });
  return out;
}

std::string valid_utf8(std::string_view text) {
  std::string out;
  append_replacing(
      out, text, [](char32_t) { return false; }, [](unsigned, bool) { return "\ufffd"; });
  return out;
}

void append_json_string(std::string& json, std::string_view text) {
  const auto is_syntax = [](char32_t code) { return code == '"' || code == '\\'; };
  const auto escape = [&](unsigned code, bool broken) {
    return is_syntax(code) ? fmt::format("\\{:c}", code) : fmt::format("\\u{:04x}", broken ? 0xfffd : code);
  };
  json += '"';
  append_replacing(
      json, text, [&](char32_t code) { return is_syntax(code) || steers_terminal(code); }, escape);
  json += '"';
}

std::optional<std::endian> utf16_order(std::string_view head) {
  if (head.starts_with("\xff\xfe")) return std::endian::little;
  return head.starts_with("\xfe\xff") ? std::optional(std::endian::big) : std::nullopt;
}

// Not iconv(), whose modules small containers lack.
std::string take_utf16(std::string_view& bytes, std::endian order) {
  std::u16string units(bytes.size() / 2, u'\0');
  if (order == std::endian::native) {
    bytes.copy(reinterpret_cast<char*>(units.data()), 2 * units.size());
  } else {
    swab(bytes.data(), units.data(), static_cast<ssize_t>(2 * units.size()));
  }
  // The first half of a pair waits for the second.
  const auto halves =
      std::find_if_not(units.rbegin(), units.rend(), utf::utf_traits<char16_t>::is_first_surrogate);
  units.resize(units.size() - (halves - units.rbegin()) % 2);
  bytes.remove_prefix(2 * units.size());
  return utf::convert_string<char>(units.data(), units.data() + units.size());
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

std::optional<uint64_t> parse_number(std::string_view text, int base) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string folded(std::string_view text) {
  std::string out;
  for (const char letter : text) {
    // Not tolower(): the program's locale must not change what a value means.
    if (kSpace.find(letter) != std::string_view::npos) continue;
    out += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return out;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t cut = 0; (cut = text.find(separator)) != std::string_view::npos; text.remove_prefix(cut + 1)) {
    parts.push_back(text.substr(0, cut));
  }
  parts.push_back(text);
  return parts;
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string_view nearest_spelling(std::string_view typed, const std::vector<std::string_view>& candidates) {
  constexpr size_t kLongestCompared = 64;
  const std::string wanted = folded(typed.substr(0, kLongestCompared));
  std::string_view best;
  size_t best_distance = SIZE_MAX;
  for (const std::string_view candidate : candidates) {
    const size_t distance = edit_distance(wanted, folded(candidate));
    if (distance < best_distance) best = candidate;
    best_distance = std::min(best_distance, distance);
  }
  return best;
}

}  // namespace memguard
