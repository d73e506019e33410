#include "interpose/frontends/cpu_access/instruction.h"

#include <gtest/gtest.h>

#include <vector>

namespace memguard::cpu_access {
namespace {

struct Sample {
  const char* text;
  std::vector<uint8_t> code;
  bool stores;
};

TEST(Instruction, TellsStoresFromLoads) {
  const std::vector<Sample> samples = {
      {"mov %rax,(%rdi)", {0x48, 0x89, 0x07}, true},
      {"mov (%rdi),%rax", {0x48, 0x8b, 0x07}, false},
      {"add %eax,(%rdi)", {0x01, 0x07}, true},
      {"cmp %eax,(%rdi)", {0x39, 0x07}, false},
      {"addl $1,(%rdi)", {0x83, 0x07, 0x01}, true},
      {"cmpl $1,(%rdi)", {0x83, 0x3f, 0x01}, false},
      {"incl (%rdi)", {0xff, 0x07}, true},
      {"call *(%rdi)", {0xff, 0x17}, false},
      {"lock xadd %eax,(%rdi)", {0xf0, 0x0f, 0xc1, 0x07}, true},
      {"movss %xmm0,(%rdi)", {0xf3, 0x0f, 0x11, 0x07}, true},
      {"movd %xmm0,(%rdi)", {0x66, 0x0f, 0x7e, 0x07}, true},
      {"movq (%rdi),%xmm0", {0xf3, 0x0f, 0x7e, 0x07}, false},
      {"vmovq (%rdi),%xmm0", {0xc5, 0xfa, 0x7e, 0x07}, false},
      {"vmovdqu %ymm0,(%rdi)", {0xc5, 0xfe, 0x7f, 0x07}, true},
      {"vmovdqu %ymm0,(%r8)", {0xc4, 0xc1, 0x7e, 0x7f, 0x00}, true},
      {"vpcmpeqq (%rdi),%ymm0,%ymm0", {0xc4, 0xe2, 0x7d, 0x29, 0x07}, false},
      {"vmovdqu64 %zmm16,(%rdi)", {0x62, 0xe1, 0xfe, 0x48, 0x7f, 0x07}, true},
      {"vmovdqu64 (%rdi),%zmm16", {0x62, 0xe1, 0xfe, 0x48, 0x6f, 0x07}, false},
  };
  for (const Sample& sample : samples)
    EXPECT_EQ(looks_like_store(sample.code.data(), true), sample.stores) << sample.text;
  const std::vector<uint8_t> rep_movsb = {0xf3, 0xa4};
  EXPECT_TRUE(looks_like_store(rep_movsb.data(), true));
  EXPECT_FALSE(looks_like_store(rep_movsb.data(), false));
}

TEST(Instruction, ReadsRepeats) {
  const auto read = [](const std::vector<uint8_t>& code) { return repeat_at(code.data()); };
  const Repeat movsq = read({0xf3, 0x48, 0xa5}).value_or(Repeat{});
  EXPECT_TRUE(movsq.opcode == 0xa5 && movsq.width == Repeat::Width::quad && movsq.length == 3);
  const Repeat scasw = read({0x66, 0xf2, 0xaf}).value_or(Repeat{});
  EXPECT_TRUE(scasw.while_unequal && scasw.width == Repeat::Width::word);
  EXPECT_FALSE(read({0xa4}));
  EXPECT_FALSE(read({0xf3, 0x0f, 0x10, 0x07}));
  EXPECT_FALSE(read({0x64, 0xf3, 0xa4}));  // its copy would lose the segment
}

}  // namespace
}  // namespace memguard::cpu_access
