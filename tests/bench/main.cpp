// Usage: bench_calls NAME... | bench_calls count WORK WINDOWS CALLS. tools/bench runs it and makes the table.
#include <dlfcn.h>

#include <cstdlib>
#include <map>

#include "tests/bench/bench.h"

namespace memguard::bench {

std::array<void*, 2> look_up(const char* symbol, const char* library) {
  void* const handle = dlopen(library, RTLD_NOW);
  static const auto plain_dlsym =
      reinterpret_cast<decltype(&dlsym)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym"));
  const std::array<void*, 2> both = {handle != nullptr ? plain_dlsym(handle, symbol) : nullptr,
                                     dlsym(handle, symbol)};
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

std::vector<CUdeviceptr> allocate(size_t count) {
  const auto allocate_one = ENTRY(cuMemAlloc)[true];
  std::vector<CUdeviceptr> ranges(count);
  for (CUdeviceptr& range : ranges) check(allocate_one(&range, 512), "cuMemAlloc");
  return ranges;
}

CUfunction idle_kernel() {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  CALL(cuModuleLoadData, &module,
       ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry idle(.param .u64 a, .param .u64 b) "
       "{ ret; }\n");
  CALL(cuModuleGetFunction, &kernel, module, "idle");
  return kernel;
}

}  // namespace memguard::bench

int main(int word_count, char** words) {
  using namespace memguard::bench;
  const std::vector<std::string> arguments(words + 1, words + word_count);
  if (arguments.size() == 4 && arguments[0] == "count") {
    count(arguments[1], std::stoul(arguments[2]), std::stoul(arguments[3]));
    return 0;
  }
  const std::map<std::string, void (*)()> benchmarks = {{"hot", hot_copies},
                                                        {"random", random_copies},
                                                        {"threads", threaded_copies},
                                                        {"pool", pool_pairs},
                                                        {"blocks", blocks},
                                                        {"launch", launches},
                                                        {"repair", repairs},
                                                        {"batch", sparse_batches},
                                                        {"streams", launches_in_streams},
                                                        {"endurance", endurance},
                                                        {"slices", slices_in_streams},
                                                        {"beside", batch_beside_batch},
                                                        {"update", graph_updates}};
  for (const std::string& name : arguments) {
    if (!benchmarks.contains(name)) {
      std::fprintf(stderr, "no benchmark is named %s\n", name.c_str());
      return 2;
    }
    benchmarks.at(name)();
  }
}
