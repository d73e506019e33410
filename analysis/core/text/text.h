// Small helpers for text that people read or type.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace memguard {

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

template <typename Parts = std::initializer_list<std::string_view>>
bool has_any(std::string_view text, const Parts& parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

// "528 B", "4 MiB". Exact: a unit is used only if it divides the size.
std::string size_text(uint64_t bytes);
// "850 µs", "12 ms", "3.1 s".
std::string duration_text(uint64_t microseconds);
// "0x7f40a0000000".
std::string hex_text(uint64_t value);
// "1 row", "2 rows". Give `plural` where adding an s is wrong.
std::string count_text(uint64_t count, std::string_view singular, std::string_view plural = {});

// Safe for a terminal: control characters, direction overrides and broken UTF-8 become visible escapes.
std::string printable(std::string_view text);
// Broken UTF-8 becomes U+FFFD.
std::string valid_utf8(std::string_view text);
// With its quotes. Broken UTF-8 becomes U+FFFD.
void append_json_string(std::string& json, std::string_view text);

// Windows PowerShell and Notepad's "Unicode" save UTF-16. Gives the order that a byte order mark names.
std::optional<std::endian> utf16_order(std::string_view head);
// Takes the whole characters off `bytes`, and gives them in UTF-8.
std::string take_utf16(std::string_view& bytes, std::endian order);

// Lines whose cells are lined up. Colour codes take no room.
using Row = std::vector<std::string>;
std::string columns(const std::vector<Row>& rows, std::string_view indent);

// Digits alone, with no sign or space.
std::optional<uint64_t> parse_number(std::string_view text, int base = 10);
std::string_view trimmed(std::string_view text);
// Lower case, without any white space: the form in which typed values are compared.
std::string folded(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string_view file_name(std::string_view path);

size_t edit_distance(std::string_view a, std::string_view b);
// The candidate with the smallest edit distance from `typed`, letter case aside.
std::string_view nearest_spelling(std::string_view typed, const std::vector<std::string_view>& candidates);

}  // namespace memguard
