// The seeded randomness of these tests.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <random>

namespace memguard::test {

// The standard distributions differ between libraries, and a seed should mean the same everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  std::size_t between(std::size_t low, std::size_t high) { return low + engine_() % (high - low + 1); }
  bool one_in(std::size_t count) { return between(1, count) == 1; }

 private:
  std::mt19937_64 engine_;
};

// A number from the environment, such as RANDOM_SEED.
inline std::size_t setting(const char* name, std::size_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

}  // namespace memguard::test
