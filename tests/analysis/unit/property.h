// Seeded RapidCheck properties inside GoogleTest. RapidCheck's headers are slow to compile, so one file
// includes them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace memguard::test {

// Runs `property` `times` times from a fixed seed. On failure it shrinks the picks, and fails the running
// test.
void for_all(int times, const std::function<void()>& property);
// A value from `least` to `most`, both included.
uint64_t pick(uint64_t least, uint64_t most);
inline bool coin() { return pick(0, 1) == 1; }
void require(bool holds, const char* what);

#define REQUIRE(condition) ::memguard::test::require(condition, #condition)

}  // namespace memguard::test
