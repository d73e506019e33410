// Usage: bench_calls NAME... | bench_calls copies|launches bare|guarded CALLS. tools/bench runs it and makes
// the table.
#include <dlfcn.h>

#include <cstdlib>
#include <map>

#include "tests/bench/bench.h"

namespace memguard::bench {

std::array<void*, 2> look_up(const char* symbol) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  static const auto plain_dlsym =
      reinterpret_cast<decltype(&dlsym)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym"));
  const std::array<void*, 2> both = {driver != nullptr ? plain_dlsym(driver, symbol) : nullptr,
                                     dlsym(driver, symbol)};
  if (both[0] == nullptr) check(CUDA_ERROR_NOT_FOUND, symbol);
  return both;
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "%s failed with error %d\n", call, result);
  std::exit(1);
}

CUstream begin_thread() {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CALL(cuInit, 0);
  CALL(cuDevicePrimaryCtxRetain, &context, 0);
  CALL(cuCtxSetCurrent, context);
  CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

}  // namespace memguard::bench

int main(int count, char** words) {
  using namespace memguard::bench;
  const std::vector<std::string> arguments(words + 1, words + count);
  if (arguments.size() == 3 && (arguments[1] == "bare" || arguments[1] == "guarded")) {
    (arguments[0] == "launches" ? count_launches : count_hot_copies)(arguments[1] == "guarded",
                                                                     std::stoul(arguments[2]));
    return 0;
  }
  const std::map<std::string, void (*)()> benchmarks = {
      {"hot", hot_copies},     {"random", random_copies}, {"threads", threaded_copies},
      {"pool", pool_pairs},    {"blocks", blocks},        {"launch", launches},
      {"repair", repairs},     {"batch", sparse_batches}, {"streams", launches_in_streams},
      {"endurance", endurance}};
  for (const std::string& name : arguments) {
    if (!benchmarks.contains(name)) {
      std::fprintf(stderr, "no benchmark is named %s\n", name.c_str());
      return 2;
    }
    benchmarks.at(name)();
  }
}
