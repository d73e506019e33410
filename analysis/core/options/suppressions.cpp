#include "analysis/core/options/suppressions.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "analysis/core/address.h"
#include "analysis/core/text/text.h"

namespace memguard {
namespace {

constexpr Size kLargestFile = 4 * kMiB;
constexpr size_t kMostComplaints = 20;

// UTF-8 with plain spaces, \n line ends and no byte order mark, not even where two files were joined.
std::string normalised(std::string_view raw) {
  const auto order = utf16_order(raw);
  std::string text = order ? take_utf16(raw, *order) : std::string(raw);
  boost::replace_all(text, "\xef\xbb\xbf", "");
  boost::replace_all(text, "\xc2\xa0", " ");
  boost::replace_all(text, "\r\n", "\n");
  boost::replace_all(text, "\r", "\n");
  return text;
}

// A # inside a word is kept: it is part of names such as {lambda()#1}.
std::string_view without_comment(std::string_view line) {
  if (line.starts_with('#')) return {};
  return trimmed(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
}

std::string glob_of(std::string_view pattern) {
  std::string glob(pattern);
  glob = glob.starts_with('^') ? glob.substr(1) : '*' + glob;
  return glob.ends_with('$') ? glob.substr(0, glob.size() - 1) : glob + '*';
}

// Not fnmatch(): brackets and backslashes are ordinary letters in C++ names.
bool glob_matches(std::string_view glob, std::string_view text) {
  const std::vector<std::string_view> parts = split(glob, '*');
  if (text.empty() || parts.size() == 1) return !text.empty() && text == glob;
  if (!text.starts_with(parts.front())) return false;
  text.remove_prefix(parts.front().size());
  for (size_t i = 1; i + 1 < parts.size(); ++i) {
    const size_t at = text.find(parts[i]);
    if (at == std::string_view::npos) return false;
    text.remove_prefix(at + parts[i].size());
  }
  return text.ends_with(parts.back());
}

}  // namespace

Suppressions Suppressions::parse(std::string_view text, std::string_view origin, Complaints& complaints) {
  Suppressions result;
  const std::string plain = normalised(text);
  size_t number = 0;
  size_t bad = 0;
  const auto complain = [&](const std::string& problem) {
    if (++bad > kMostComplaints) return;
    complaints.push_back(concat(origin, ", line ", number, ": ", problem));
  };
  for (const std::string_view raw : split(plain, '\n')) {
    ++number;
    const std::string_view line = without_comment(trimmed(raw));
    if (line.empty()) continue;
    const size_t colon = line.find(':');
    const std::string rule = folded(line.substr(0, colon));
    const std::string_view pattern = colon == std::string_view::npos ? "" : trimmed(line.substr(colon + 1));
    if (pattern.empty()) {
      complain("'" + std::string(line.substr(0, 80)) + "' is not of the form rule:pattern.");
    } else if (rule == "all" || rule == "*" || rule_named(rule)) {
      result.lines_.push_back({rule_named(rule), glob_of(pattern)});
    } else {
      complain(concat('\'', rule.substr(0, 80), "' is not a rule; did you mean '",
                      nearest_spelling(rule, rule_names()), "'?"));
    }
  }
  if (bad > kMostComplaints)
    complaints.push_back(concat(origin, " has ", count_text(bad - kMostComplaints, "more bad line"), '.'));
  return result;
}

Suppressions Suppressions::load(const std::string& path, Complaints& complaints) {
  std::string text;
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  int error = file == nullptr ? errno : 0;
  if (file != nullptr) {
    std::array<char, 1024> buffer{};
    while (const size_t got =
               text.size() > kLargestFile ? 0 : std::fread(buffer.data(), 1, buffer.size(), file)) {
      text.append(buffer.data(), got);
    }
    error = std::ferror(file) != 0 ? errno : text.size() > kLargestFile ? EFBIG : 0;
    std::fclose(file);
  }
  if (error == 0) return parse(text, "MEMGUARD_SUPPRESS: " + path, complaints);
  complaints.push_back("MEMGUARD_SUPPRESS: cannot read " + path + ": " + std::strerror(error) + ".");
  return {};
}

bool Suppressions::covers(Rule rule) const {
  return std::any_of(lines_.begin(), lines_.end(),
                     [&](const Line& line) { return line.rule.value_or(rule) == rule; });
}

bool Suppressions::matches(Rule rule, const Stack& stack) const {
  for (const Line& line : lines_) {
    if (line.rule.value_or(rule) != rule) continue;
    for (const Frame& frame : stack) {
      const std::array<std::string_view, 5> names = {frame.function, frame.module, file_name(frame.module),
                                                     frame.file, file_name(frame.file)};
      if (std::any_of(names.begin(), names.end(), [&](auto text) { return glob_matches(line.glob, text); }))
        return true;
    }
  }
  return false;
}

}  // namespace memguard
