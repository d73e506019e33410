// Kernel launches: their arguments, and the little that a kernel can do.
#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <thread>

#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/module.h"

// The driver imports this very symbol, which a fortified or optimised call would not use.
extern "C" int plain_vfprintf(FILE* file, const char* format, va_list values) __asm__("vfprintf");

namespace memguard::sim {
namespace {

constexpr size_t kThreadsPerBlock = 1024;

void copy_listed(Launch& launch, void** values) {
  for (const Ptx::Parameter& parameter : launch.code->parameters) {
    const void* value = values[launch.list.size()];
    require(value != nullptr);
    launch.list.push_back(std::memcpy(&launch.arguments[parameter.offset], value, parameter.size));
  }
}

void copy_packed(Launch& launch, void** extra) {
  const std::byte* buffer = nullptr;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const std::byte*>(extra[1]);
    } else {
      require(extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE);
      launch.packed_size = at(static_cast<const size_t*>(extra[1]));
    }
  }
  require(launch.arguments.empty() || (buffer != nullptr && launch.packed_size > 0));
  require(launch.packed_size <= launch.arguments.size(), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  std::copy_n(buffer, launch.packed_size, launch.arguments.begin());
  launch.list = {CU_LAUNCH_PARAM_BUFFER_SIZE, &launch.packed_size, CU_LAUNCH_PARAM_BUFFER_POINTER,
                 launch.arguments.data(), CU_LAUNCH_PARAM_END};
}

uint64_t argument(const Launch& launch, const Ptx::Parameter& parameter) {
  uint64_t value = 0;
  std::memcpy(&value, &launch.arguments[parameter.offset], parameter.size);
  return value;
}

/// A GPU knows pages, and not blocks: a freed block's bytes are there for as long as its slab is.
std::byte* reach(Address address, CUmemAccess_flags need, Context& context) {
  if (const Region* region = find_region(address)) {
    require(kernel_may_use(*region, need, context), CUDA_ERROR_ILLEGAL_ADDRESS);
    return region->bytes + (address - region->base);
  }
  const Slab* slab = Slab::find(address);
  if (slab == nullptr) fail(CUDA_ERROR_ILLEGAL_ADDRESS);
  return slab->backing()->bytes() + (address - slab->base());
}

void print(const char* format, ...) {
  va_list values;
  va_start(values, format);
  plain_vfprintf(stderr, format, values);
  va_end(values);
}

/// The driver prints a line for each thread, in pieces, and on a thread of its own.
[[noreturn]] void fail_assert(const Launch& launch) {
  std::thread([&] {
    const Ptx::Assert& failed = launch.code->assertion;
    for (unsigned thread = 0; thread < launch.threads; ++thread) {
      print("%s", failed.file.c_str());
      print(":%u", failed.line);
      print(": %s", failed.function.c_str());
      print(": block: [%d,%d,%d], thread: [%d,%d,%d]", 0, 0, 0, thread, 0, 0);
      print(" Assertion `%s", failed.condition.c_str());
      print("` failed.\n");
    }
  }).join();
  fail(CUDA_ERROR_ASSERT);
}

Progress run(const Launch& launch, Context& context) {
  const Ptx::Kernel& code = *launch.code;
  require(code.body != KernelBody::kTraps, CUDA_ERROR_LAUNCH_FAILED);
  if (code.body == KernelBody::kAsserts && argument(launch, code.value) == 0) fail_assert(launch);
  if (code.access_size == 0) return Progress::kDone;
  const Address address = argument(launch, code.pointer);
  require(address % code.access_size == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
  if (code.body == KernelBody::kStores) {
    const uint64_t value = argument(launch, code.value);
    std::memcpy(reach(address, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, context), &value, code.access_size);
    return Progress::kDone;
  }
  auto* word = reinterpret_cast<uint32_t*>(reach(address, CU_MEM_ACCESS_FLAGS_PROT_READ, context));
  return code.body == KernelBody::kSpins && std::atomic_ref(*word) == 0 ? Progress::kBlocked
                                                                        : Progress::kDone;
}

void launch(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
            unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream handle, void** parameters,
            void** extra) {
  const auto stream = stream_of(handle);
  if (!stream->capture) wait_for_room(*stream);
  const Work work = kernel_work(
      {function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, parameters, extra},
      *stream->context);
  trace("kernel=%.100s", work.launch->code->name.c_str());
  submit(*stream, work);
}

void launch_cooperative(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters) {
  launch(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, parameters,
         nullptr);
}

void launch_ex(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  const CUlaunchConfig& c = at(config);
  launch(function, c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ,
         c.sharedMemBytes, c.hStream, parameters, extra);
}

}  // namespace

Work kernel_work(CUDA_KERNEL_NODE_PARAMS_v3 params, Context& context) {
  Function& function = function_to_launch(
      params.func != nullptr ? params.func : reinterpret_cast<CUfunction>(params.kern), context);
  const size_t threads = size_t{params.blockDimX} * params.blockDimY * params.blockDimZ;
  require(threads > 0 && threads <= kThreadsPerBlock &&
          std::min({params.gridDimX, params.gridDimY, params.gridDimZ}) > 0);
  require(params.kernelParams == nullptr || params.extra == nullptr);

  const auto launch = std::make_shared<Launch>(Launch{function.code, params.blockDimX});
  launch->arguments.resize(function.code->argument_bytes());
  if (params.extra != nullptr) {
    copy_packed(*launch, params.extra);
    params.extra = launch->list.data();
  } else {
    require(params.kernelParams != nullptr || launch->arguments.empty());
    copy_listed(*launch, params.kernelParams);
    params.kernelParams = launch->list.data();
  }
  params.func = reinterpret_cast<CUfunction>(&function);
  params.kern = function.kernel;
  params.ctx = Contexts::of(context);

  Work work(CU_GRAPH_NODE_TYPE_KERNEL);
  work.params.kernel = params;
  work.launch = launch;
  return work;
}

Task kernel_task(std::shared_ptr<const Launch> launch, Context& context) {
  return [launched = std::move(launch), &context] { return run(*launched, context); };
}

TWINS(cuLaunchKernel, , _ptsz, 4000, launch);
TWINS(cuLaunchKernelEx, , _ptsz, 11060, launch_ex);
TWINS(cuLaunchCooperativeKernel, , _ptsz, 9000, launch_cooperative);

}  // namespace memguard::sim
