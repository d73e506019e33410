// Kernel launches and their arguments.
#include <algorithm>
#include <cstring>

#include "tests/simulators/cuda/module.h"
#include "tests/simulators/cuda/switches.h"

namespace memguard::sim {
namespace {

constexpr size_t kThreadsPerBlock = 1024;

void copy_listed(Launch& launch, void** values) {
  for (const Ptx::Parameter& parameter : launch.function.code->parameters) {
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

void launch(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
            unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream handle, void** parameters,
            void** extra) {
  const auto stream = stream_of(handle);
  if (!stream->capture) wait_for_room(*stream);
  const Work work = kernel_work(
      {function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, parameters, extra},
      *stream->context);
  trace("kernel=%.100s", work.launch->function.code->name.c_str());
  submit(*stream, work);
  if (switches().launches_block && !stream->capture) wait_for(stream->tail());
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

  const auto launch =
      std::make_shared<Launch>(Launch{function, reinterpret_cast<CUfunction>(&function),
                                      addresses_of_globals(function), params.gridDimX, params.blockDimX});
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

TWINS(cuLaunchKernel, , _ptsz, 4000, launch);
TWINS(cuLaunchKernelEx, , _ptsz, 11060, launch_ex);
TWINS(cuLaunchCooperativeKernel, , _ptsz, 9000, launch_cooperative);

}  // namespace memguard::sim
