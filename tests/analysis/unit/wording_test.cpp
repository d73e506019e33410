#include <gtest/gtest.h>

#include "analysis/explain/message.h"
#include "analysis/explain/picture.h"
#include "analysis/text.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

TEST(Text, SizesAreExact) {
  EXPECT_EQ(size_text(0), "0 B");
  EXPECT_EQ(size_text(1025), "1025 B");
  EXPECT_EQ(size_text(1536 * kKiB), "1536 KiB");
  EXPECT_EQ(size_text(4 * kMiB), "4 MiB");
}

TEST(Text, NothingInAProgramsTextSteersATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\xc2\x9b\xff\xc3\xa9"), "a\\x1b[2J\\x0a\\u009b\\xff\xc3\xa9");
}

TEST(Text, JsonStringsAreValidWhateverTheBytes) {
  EXPECT_EQ(json_string("\"\\\n\xed\xa0\x80\xc3"), R"("\"\\\u000a\ufffd\ufffd\ufffd\ufffd")");
}

TEST(Picture, ShowsBlocksHolesAndRows) {
  TestTable table;
  for (const Size block : {0, 2, 4}) table.map(kBase + block * kGranule, kGranule);
  const auto picture = [&](Size blocks, Size pitch) {
    return reservation_picture(table.view(), Range::of(kBase, blocks * kGranule),
                               Rows({kBase, Claim::device, pitch}, {1, 2}), Side::source);
  };
  EXPECT_EQ(picture(6, 2 * kGranule),
            "[r###][....][r###][....][####][....]   12 MiB, 3 of 6 blocks mapped, r = rows read");
  EXPECT_EQ(picture(4096, kGranule),
            "[r###][!...][####][....]~   8 GiB, 3 of 4096 blocks mapped, r = rows read, ! = rows in a hole");
}

TEST(Picture, ShowsAnOverrun) {
  EXPECT_EQ(
      allocation_picture({.address = kBase, .size = 256}, Rows({kBase + 128}, {896}), Side::destination),
      "[####wwww]!!!!!!!!!!!!!!!!!!!!!!!!   256 B, w = bytes written, ! = bytes outside it");
}

TEST(Message, NamesTheProgramsOwnFrames) {
  const Finding finding{.rule = Rule::overlap,
                        .outcome = Outcome::fixed,
                        .call = "cuMemcpy",
                        .stack = 1,
                        .message = {"one\x1b"},
                        .citations = {{"allocated at", 2}}};
  const auto stacks = [](StackId id) {
    const Frame named{.module = "/app",
                      .function = "(anonymous namespace)::Grid<int>::shift(int)",
                      .file = "/src/grid.cpp",
                      .line = 92};
    return Stack{{.module = "/lib/libcudart.so.13"},
                 id == 1 ? named : Frame{.module = "/lib/libsolver.so", .offset = 0x10}};
  };
  EXPECT_EQ(message_text(finding, 7, 3, stacks),
            "memguard: fixed overlap in cuMemcpy (pid 7, rank 3)\n"
            "  one\\x1b\n"
            "  called at     Grid::shift  grid.cpp:92\n"
            "  allocated at               libsolver.so+0x10\n");
}

}  // namespace
}  // namespace memguard::test
