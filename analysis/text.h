// Small helpers for text that people read or type.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace memguard {

// "528 B", "4 MiB". Exact: a unit is used only if it divides the size.
std::string size_text(uint64_t bytes);
// "0x7f40a0000000".
std::string hex_text(uint64_t value);
// "1 row", "2 rows". Give `plural` where adding an s is wrong.
std::string count_text(uint64_t count, std::string_view singular, std::string_view plural = {});

// Safe for a terminal: control characters, direction overrides and broken UTF-8 become visible escapes.
std::string printable(std::string_view text);
// A JSON string with its quotes. Broken UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

std::string_view trimmed(std::string_view text);
// Lower case, without any white space: the form in which typed values are compared.
std::string folded(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string_view file_name(std::string_view path);

// The candidate with the smallest edit distance from `typed`, letter case aside.
std::string_view nearest_spelling(std::string_view typed, const std::vector<std::string_view>& candidates);

}  // namespace memguard
