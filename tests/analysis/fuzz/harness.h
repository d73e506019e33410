// What the fuzz harnesses share. Each defines the function below, and checks more than the absence of
// crashes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace memguard::fuzz {

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

inline void expect(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", claim);
  std::abort();
}

// A complaint is shown on a terminal, on one line, whatever the input held.
inline void expect_fit_to_show(std::string_view text) {
  expect(!text.empty() && text.size() < 8192, "a message is short, and not empty");
  for (const unsigned char byte : text) expect(byte >= ' ' && byte != 0x7f, "a message has no control byte");
}

}  // namespace memguard::fuzz
