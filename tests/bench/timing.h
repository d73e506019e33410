// Times two ways of doing one thing, turn about in one process, and prints the result as a line of JSON.
#pragma once

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <string>
#include <utility>
#include <vector>

namespace memguard::bench {

inline double nanoseconds(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

// Nanoseconds for one of `calls`.
template <class Work>
[[gnu::noinline]] double time_each(size_t calls, const Work& work, clockid_t clock = CLOCK_MONOTONIC) {
  const double start = nanoseconds(clock);
  for (size_t i = 0; i < calls; ++i) work(i);
  return (nanoseconds(clock) - start) / static_cast<double>(calls);
}

struct Samples {
  std::vector<double> bare;
  std::vector<double> guarded;
};

// `measure(guarded)` gives one sample. The first rounds only warm up.
template <class Measure>
Samples take_turns(int rounds, const Measure& measure) {
  constexpr int kWarmUp = 3;
  Samples samples;
  for (int round = -kWarmUp; round < rounds; ++round) {
    for (const bool guarded : {round % 2 == 0, round % 2 != 0}) {
      const double sample = measure(guarded);
      if (round >= 0) (guarded ? samples.guarded : samples.bare).push_back(sample);
    }
  }
  return samples;
}

inline void print(const std::string& name, const Samples& samples) {
  std::printf(R"({"name":"%s")", name.c_str());
  for (const bool guarded : {false, true}) {
    std::printf(R"(,"%s":[)", guarded ? "guarded" : "bare");
    const char* separator = "";
    for (const double sample : guarded ? samples.guarded : samples.bare)
      std::printf("%s%.2f", std::exchange(separator, ","), sample);
    std::printf("]");
  }
  std::puts("}");
  std::fflush(stdout);
}

}  // namespace memguard::bench
