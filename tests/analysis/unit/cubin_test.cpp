// The lines of the kernels that nvcc has built from tests/frontends/sanitizer/kernels.cu.
#include "analysis/core/binaries/cubin.h"

#include <gtest/gtest.h>

#include <fstream>
#include <set>

#include "analysis/core/text/source_line.h"
#include "tests/analysis/unit/property.h"

namespace memguard::test {
namespace {

class BuiltCubin : public testing::Test {
 protected:
  void SetUp() override {
    std::ifstream file(CUBIN, std::ios::binary);
    if (!file) GTEST_SKIP() << "needs nvcc";
    image_.assign(std::istreambuf_iterator<char>(file), {});
  }

  // The text of every line of ours that the kernel's first instructions have.
  std::set<std::string> lines_of(const std::string& kernel) const {
    const Cubin cubin(std::as_bytes(std::span(image_)));
    std::set<std::string> texts;
    for (uint64_t offset = 0; offset < 256; offset += 16) {
      for (const Frame& frame : cubin.lines_at(kernel, offset)) {
        if (frame.file.ends_with("kernels.cu")) texts.insert(source_line(frame.file, frame.line));
      }
    }
    return texts;
  }

  std::string image_;
};

TEST_F(BuiltCubin, EachKernelHasItsOwnLines) {
  EXPECT_TRUE(lines_of("two_lines").contains("first[index] = 1;   // first_line"));
  EXPECT_TRUE(lines_of("two_lines").contains("second[index] = 2;  // second_line"));
  EXPECT_TRUE(lines_of("fill").contains("out[first + thread_number()] = value;  // filled"));
  EXPECT_FALSE(lines_of("fill").contains("second[index] = 2;  // second_line"));
  EXPECT_TRUE(lines_of("no_such_kernel").empty());
  EXPECT_FALSE(Cubin(std::as_bytes(std::span(image_))).launches_kernels());
}

TEST_F(BuiltCubin, AnInlinedFunctionLeadsToItsCaller) {
  EXPECT_TRUE(lines_of("count").contains("atomicAdd(counter + index, 1);  // counted"));
}

TEST_F(BuiltCubin, ADamagedImageIsReadWithinItsBytes) {
  for_all(300, [&] {
    std::string damaged = image_.substr(0, coin() ? image_.size() : pick(0, image_.size()));
    for (int i = 0; i < 200 && !damaged.empty(); ++i)
      damaged[pick(0, damaged.size() - 1)] = static_cast<char>(pick(0, 255));
    REQUIRE(Cubin(std::as_bytes(std::span(damaged))).lines_at("count", 16 * pick(0, 15)).size() < 100);
  });
}

TEST(SourceLine, IsEmptyForWhatIsNoLineOfAPlainFile) {
  EXPECT_EQ(source_line(__FILE__, 2), "#include \"analysis/core/binaries/cubin.h\"");
  for (const char* path : {"/", "/dev/zero", "/no/such/file"}) EXPECT_EQ(source_line(path, 1), "");
  EXPECT_EQ(source_line(__FILE__, 0) + source_line(__FILE__, 100000), "");
}

}  // namespace
}  // namespace memguard::test
