// Suppression files: lines of `rule:pattern` that silence findings by their stack.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/core/options/options.h"
#include "analysis/core/stack.h"

namespace memguard {

// Takes `#` comments, any line ending, UTF-8 or UTF-16 with a byte order mark, and spaces around each part.
// The rule may be `all` or `*`. A pattern matches any part of a frame's function, module or source file; `*`
// stands for any text, and `^` and `$` tie the pattern to the start and the end of a name.
class Suppressions {
 public:
  // Complains of each bad line by its number; the other lines apply.
  static Suppressions parse(std::string_view text, std::string_view origin, Complaints& complaints);
  static Suppressions load(const std::string& path, Complaints& complaints);

  // Whether any line is about `rule`: if not, there is no need to resolve a stack.
  bool covers(Rule rule) const;
  bool matches(Rule rule, const Stack& stack) const;

 private:
  struct Line {
    std::optional<Rule> rule;  // none for every rule
    std::string glob;
  };
  std::vector<Line> lines_;
};

}  // namespace memguard
