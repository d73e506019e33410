#include "analysis/core/failed_assert.h"

#include <gtest/gtest.h>

#include "analysis/core/text/text.h"

namespace memguard::test {
namespace {

constexpr std::string_view kThread = ": block: [3,0,0], thread: [96,0,0] Assertion `";

TEST(FailedAssert, HasItsPlaceFunctionAndCondition) {
  const FailedAssert asserts[] = {
      {"/pytorch/aten/src/ATen/native/cuda/Indexing.cu", 1553, "indexSelectLargeIndex",
       "srcIndex < srcSelectDimSize"},
      {"C:\\src\\a:b.cu", 7, "auto at::f<T>()::lambda [](int)->auto::operator()(int) const [with T = int]",
       "i < n ? a[i] : 0 && \"`x` failed: 3: no\""},
      {"<unknown>", 0, "unknown", "index out of bounds: 0 <= tmp4 < 512"}};
  for (const FailedAssert& failed : asserts) {
    const std::string text = concat(failed.file, ':', failed.line, ": ", failed.function, kThread,
                                    failed.condition, "` failed.\n");
    EXPECT_EQ(parse_failed_assert(text), failed) << text;
  }
}

TEST(FailedAssert, MayLackItsFunctionOrItsEnd) {
  EXPECT_EQ(parse_failed_assert(concat("a.cu:9", kThread, "n > 0` failed.")),
            (FailedAssert{"a.cu", 9, "", "n > 0"}));
  EXPECT_EQ(parse_failed_assert(concat("a.cu:9: f", kThread, "n >")), (FailedAssert{"a.cu", 9, "f", "n >"}));
}

TEST(FailedAssert, OtherTextIsNone) {
  for (const std::string& text :
       {std::string(), concat("a.cu: f", kThread, "n` failed."), concat(":9: f", kThread, "n` failed."),
        std::string("app: a.cpp:9: int main(): Assertion `n' failed."),
        std::string("a.cu:9: f: block: [0,0,0], thread: [0,0")})
    EXPECT_EQ(parse_failed_assert(text), std::nullopt) << text;
}

}  // namespace
}  // namespace memguard::test
