// The input is a suppression file. Its end also serves as a function's name, so that patterns get to match.
#include "analysis/core/options/suppressions.h"

#include <algorithm>

#include "analysis/core/text/text.h"
#include "tests/analysis/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace memguard;
  const std::string_view text = fuzz::as_text(data, size);
  Complaints complaints;
  const Suppressions suppressions = Suppressions::parse(text, "file", complaints);
  for (const std::string& complaint : complaints) fuzz::expect_fit_to_show(printable(complaint));

  Stack stack(2);
  stack[0].module = "/usr/lib/libvendor.so";
  stack[0].function = "Solver::download_halo(int)";
  stack[0].file = "third_party/a/legacy_copy.cpp";
  stack[1].function = text.substr(size - std::min<size_t>(size, 200));
  for (size_t i = 0; i < kRuleCount; ++i) {
    const auto rule = static_cast<Rule>(i);
    fuzz::expect(!suppressions.matches(rule, stack) || suppressions.covers(rule), "a match implies a line");
    fuzz::expect(!suppressions.matches(rule, {}), "nothing matches an empty stack");
  }
  return 0;
}
