// Modules, libraries and kernel launches.
#include <algorithm>
#include <cstdio>

#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/ptx.h"

namespace memguard::sim {
namespace {

constexpr size_t kThreadsPerBlock = 1024;

/// A library is a module too, and a kernel a function: neither has code that depends on a context.
struct Module {
  Ptx ptx;
  std::map<std::string, CUfunction> functions;
  std::map<std::pair<unsigned long long, std::string>, std::pair<Address, unsigned long long>> globals;
};

using Modules = Handles<Module, CUmodule, CUDA_ERROR_INVALID_HANDLE>;
using Functions = Handles<KernelBody, CUfunction, CUDA_ERROR_INVALID_HANDLE>;

void load_library(CUmodule* out, const void* image) {
  require(out != nullptr && image != nullptr);
  const auto module = std::make_shared<Module>(Module{parse_ptx(static_cast<const char*>(image))});
  for (const auto& [name, body] : module->ptx.kernels) {
    module->functions[name] = Functions::add(std::make_shared<KernelBody>(body));
  }
  *out = Modules::add(module);
}

void load_data(CUmodule* out, const void* image) {
  current_context();
  load_library(out, image);
}

void load_data_ex(CUmodule* out, const void* image, unsigned, CUjit_option*, void**) {
  load_data(out, image);
}

void library_load_data(CUmodule* out, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*,
                       void**, unsigned) {
  load_library(out, image);
}

void load_file(CUmodule* out, const char* path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(&at(path), "re"), std::fclose);
  require(file != nullptr, CUDA_ERROR_FILE_NOT_FOUND);
  std::string text;
  for (int c = 0; (c = std::fgetc(file.get())) != EOF;) text += static_cast<char>(c);
  load_data(out, text.c_str());
}

void unload(CUmodule handle) {
  const Module& module = *Modules::get(handle);
  for (const auto& [name, function] : module.functions) Functions::remove(function);
  for (const auto& [key, block] : module.globals) {
    const Region* region = find_region(block.first);
    if (region != nullptr && region->id == block.second) remove_region(block.first);
  }
  Modules::remove(handle);
}

void get_function(CUfunction* out, CUmodule handle, const char* name) {
  const Module& module = *Modules::get(handle);
  const auto found = module.functions.find(&at(name));
  require(found != module.functions.end(), CUDA_ERROR_NOT_FOUND);
  at(out) = found->second;
}

void get_global(CUdeviceptr* out, size_t* size, CUmodule handle, const char* name) {
  Context& context = current_context();
  Module& module = *Modules::get(handle);
  const auto found = module.ptx.globals.find(&at(name));
  require(found != module.ptx.globals.end(), CUDA_ERROR_NOT_FOUND);
  const Ptx::Global& declared = found->second;
  auto& block = module.globals[{context.id, name}];
  if (block.first == 0) {
    const Region& region = allocate(context, Kind::kGlobal, declared.size);
    std::fill_n(region.bytes, declared.size, std::byte{});
    std::copy(declared.initial.begin(), declared.initial.end(), region.bytes);
    block = {region.base, region.id};
  }
  set_optional(out, block.first);
  set_optional(size, declared.size);
}

void library_module(CUmodule* out, CUmodule library) { at(out) = Modules::of(*Modules::get(library)); }
void kernel_function(CUfunction* out, CUfunction kernel) { at(out) = Functions::of(*Functions::get(kernel)); }
void get_loading_mode(CUmoduleLoadingMode* out) { at(out) = CU_MODULE_LAZY_LOADING; }

void launch(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
            unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void**, void**) {
  Work work(CU_GRAPH_NODE_TYPE_KERNEL);
  work.params.kernel = {function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes};
  submit(*stream_of(stream), work);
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

Task kernel_task(const CUDA_KERNEL_NODE_PARAMS_v3& launch) {
  const KernelBody body =
      *Functions::get(launch.func != nullptr ? launch.func : reinterpret_cast<CUfunction>(launch.kern));
  const size_t threads = size_t{launch.blockDimX} * launch.blockDimY * launch.blockDimZ;
  require(threads > 0 && threads <= kThreadsPerBlock &&
          std::min({launch.gridDimX, launch.gridDimY, launch.gridDimZ}) > 0);
  return [body] {
    require(body == KernelBody::kReturns, CUDA_ERROR_LAUNCH_FAILED);
    return Progress::kDone;
  };
}

ENTRY(cuModuleLoad, , 2000, load_file);
ENTRY(cuModuleLoadData, , 2000, load_data);
ENTRY(cuModuleLoadDataEx, , 2010, load_data_ex);
ENTRY(cuModuleUnload, , 2000, unload);
ENTRY(cuModuleGetFunction, , 2000, get_function);
ENTRY(cuModuleGetGlobal, _v2, 3020, get_global);
ENTRY(cuModuleGetLoadingMode, , 11070, get_loading_mode);
ENTRY(cuLibraryLoadData, , 12000, library_load_data);
ENTRY(cuLibraryUnload, , 12000, unload);
ENTRY(cuLibraryGetKernel, , 12000, get_function);
ENTRY(cuLibraryGetGlobal, , 12000, get_global);
ENTRY(cuLibraryGetModule, , 12000, library_module);
ENTRY(cuKernelGetFunction, , 12000, kernel_function);
TWINS(cuLaunchKernel, , _ptsz, 4000, launch);
TWINS(cuLaunchKernelEx, , _ptsz, 11060, launch_ex);
TWINS(cuLaunchCooperativeKernel, , _ptsz, 9000, launch_cooperative);

}  // namespace memguard::sim
