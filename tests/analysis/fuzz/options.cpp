// The input is an environment, one variable a line.
#include "analysis/core/options/options.h"

#include <string>
#include <vector>

#include "analysis/core/text/text.h"
#include "tests/analysis/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace memguard;
  std::vector<std::string> lines;
  for (const std::string_view line : split(fuzz::as_text(data, size), '\n')) lines.emplace_back(line);
  std::vector<const char*> environment(lines.size() + 1);
  for (size_t i = 0; i < lines.size(); ++i) environment[i] = lines[i].c_str();

  Complaints complaints;
  const Options options = parse_environment(environment.data(), complaints);
  for (const std::string& complaint : complaints) fuzz::expect_fit_to_show(printable(complaint));
  fuzz::expect(options.stack_depth <= kMaxStackDepth && options.exit_code <= 255, "numbers are in range");
  fuzz::expect(options.mode <= Mode::off && options.verbosity <= Verbosity::trace, "choices are in range");
  for (size_t i = 0; i < kRuleCount; ++i) {
    const auto rule = static_cast<Rule>(i);
    fuzz::expect(options.action(rule) != Action::fix || info(rule).can_fix, "only a rule that can fix does");
  }
  const std::optional<int> rank = launcher_rank(environment.data());
  fuzz::expect(rank.value_or(0) >= 0, "a rank is not negative");
  const std::string pattern = options.log.value_or("");
  const std::string path = expand_log_path(pattern, 1, "host", rank);
  fuzz::expect(path == pattern || pattern.find('%') != std::string::npos, "a plain path stays as it is");
  return 0;
}
