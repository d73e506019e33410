// How fast logs are read, from memory. The text is the version 1 fixture, as many processes would write it.
#include <benchmark/benchmark.h>
#include <sys/resource.h>

#include <fstream>

#include "analysis/logs/reader.h"
#include "tests/command/text_source.h"

namespace memguard::logs {
namespace {

constexpr int kProcesses = 64;

// `repeats` is the number of short records after each site's first one.
std::string job_log(int repeats, std::string_view prefix = "") {
  std::string text;
  for (int process = 0; process < kProcesses; ++process) {
    std::ifstream fixture(FIXTURE);
    for (std::string line; std::getline(fixture, line);) {
      const size_t message = line.find(R"(,"message":[)");
      if (line.find(R"("type":"finding")") != std::string::npos && message == std::string::npos) continue;
      line.replace(line.find(R"("run":")") + 7, 3, std::to_string(100 + process));
      text.append(prefix).append(line).append("\n");
      for (int i = 0; i < repeats && message != std::string::npos; ++i)
        text.append(prefix).append(line, 0, message).append("}\n");
    }
  }
  return text;
}

// Reads `stored`, which unpacks to `size` bytes, over and over up to the benchmark's argument in MB.
void measure(benchmark::State& state, const std::string& stored, size_t size) {
  const size_t times = 1 + state.range(0) * 1'000'000 / std::max<size_t>(size, 1);
  while (state.KeepRunning()) {
    Summarizer summarizer;
    LogReader(summarizer).read(test::TextSource(stored, SIZE_MAX, times), "log");
    if (std::move(summarizer).finish().sites.empty())
      state.SkipWithError("no finding was read from " FIXTURE);
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  state.counters["MB"] = {static_cast<double>(times * size) / 1e6,
                          benchmark::Counter::kIsIterationInvariantRate};
  state.counters["peak_MB"] = static_cast<double>(usage.ru_maxrss) / 1e3;
}

void plain(benchmark::State& state, int repeats, const char* prefix) {
  const std::string text = job_log(repeats, prefix);
  measure(state, text, text.size());
}

void gzip(benchmark::State& state) {
  const std::string text = job_log(99);
  measure(state, test::gzipped(text), text.size());
}

BENCHMARK_CAPTURE(plain, repeats, 99, "")->Arg(100)->Arg(1000)->Arg(10'000)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(plain, first_findings, 0, "")->Arg(100)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(plain, rank_tags, 99, "[1,0]<stderr>:")->Arg(100)->Unit(benchmark::kMillisecond);
BENCHMARK(gzip)->Arg(100)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace memguard::logs
