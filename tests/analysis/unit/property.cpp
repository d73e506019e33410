#include "tests/analysis/unit/property.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <sstream>

namespace memguard::test {

void for_all(int times, const std::function<void()>& property) {
  rc::detail::TestParams parameters;
  parameters.seed = 20260101;
  parameters.maxSuccess = times;
  rc::detail::TestListenerAdapter quiet;
  const auto result =
      rc::detail::checkTestable([&] { property(); }, rc::detail::TestMetadata{}, parameters, quiet);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

uint64_t pick(uint64_t least, uint64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

void require(bool holds, const char* what) {
  if (!holds) RC_FAIL(what);
}

}  // namespace memguard::test
