// Modules with their functions, which belong to a context, and libraries with their kernels, which do not.
#include "tests/simulators/cuda/module.h"

#include <algorithm>
#include <cstdio>

#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/tool.h"

namespace memguard::sim {
namespace {

struct Module {
  Ptx ptx;
  Context* context = nullptr;
  std::map<std::string, CUfunction> functions;
  std::map<std::string, std::pair<Address, unsigned long long>> globals;  // base and id
};

struct Library {
  Ptx ptx;
  std::map<std::string, CUkernel> kernels;
  std::map<const Context*, std::weak_ptr<Module>> modules;
};

struct Kernel {
  std::shared_ptr<const Ptx::Kernel> code;
  CUlibrary library = nullptr;
};

using Modules = Handles<Module, CUmodule, CUDA_ERROR_INVALID_HANDLE>;
using Functions = Handles<Function, CUfunction, CUDA_ERROR_INVALID_HANDLE>;
using Libraries = Handles<Library, CUlibrary, CUDA_ERROR_INVALID_HANDLE>;
using Kernels = Handles<Kernel, CUkernel, CUDA_ERROR_INVALID_HANDLE>;

template <class Value>
const Value& named(const std::map<std::string, Value>& values, const char* name) {
  const auto found = values.find(&at(name));
  require(found != values.end(), CUDA_ERROR_NOT_FOUND);
  return found->second;
}

std::shared_ptr<Module> load(const Ptx& ptx, Context& context) {
  auto module = std::make_shared<Module>(Module{ptx, &context.owner()});
  const CUmodule handle = Modules::add(module);
  for (const auto& [name, code] : ptx.kernels) {
    module->functions[name] =
        Functions::add(std::make_shared<Function>(Function{code, handle, module->context}));
  }
  if (Tool* tool = g_tool) tool->module_loaded(Contexts::of(*module->context), handle, ptx);
  return module;
}

void load_data(CUmodule* out, const void* image) {
  Context& context = current_context();
  require(out != nullptr && image != nullptr);
  *out = Modules::of(*load(parse_ptx(static_cast<const char*>(image)), context));
}

void load_data_ex(CUmodule* out, const void* image, unsigned, CUjit_option*, void**) {
  load_data(out, image);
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
  if (Tool* tool = g_tool) tool->module_unloading(Contexts::of(*module.context), handle);
  for (const auto& [name, function] : module.functions) Functions::remove(function);
  for (const auto& [name, block] : module.globals) {
    const Region* region = find_region(block.first);
    if (region != nullptr && region->id == block.second) remove_region(block.first);
  }
  Modules::remove(handle);
}

void get_function(CUfunction* out, CUmodule handle, const char* name) {
  at(out) = named(Modules::get(handle)->functions, name);
}

void get_global(CUdeviceptr* out, size_t* size, CUmodule handle, const char* name) {
  current_context();
  Module& module = *Modules::get(handle);
  const Ptx::Global& declared = named(module.ptx.globals, name);
  auto& block = module.globals[name];
  if (block.first == 0) {
    const Region& region = allocate(*module.context, Kind::kGlobal, declared.size);
    std::fill_n(region.bytes, declared.size, std::byte{});
    std::copy(declared.initial.begin(), declared.initial.end(), region.bytes);
    block = {region.base, region.id};
    if (Tool* tool = g_tool) tool->variable_made(handle, region.base, declared.size);
  }
  set_optional(out, block.first);
  set_optional(size, declared.size);
}

void get_loading_mode(CUmoduleLoadingMode* out) { at(out) = CU_MODULE_LAZY_LOADING; }
void function_module(CUmodule* out, CUfunction handle) { at(out) = Functions::get(handle)->module; }

void load_library(CUlibrary* out, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*,
                  void**, unsigned) {
  require(out != nullptr && image != nullptr);
  const auto library = std::make_shared<Library>(Library{parse_ptx(static_cast<const char*>(image))});
  *out = Libraries::add(library);
  for (const auto& [name, code] : library->ptx.kernels) {
    library->kernels[name] = Kernels::add(std::make_shared<Kernel>(Kernel{code, *out}));
  }
}

void unload_library(CUlibrary handle) {
  const Library& library = *Libraries::get(handle);
  for (const auto& [name, kernel] : library.kernels) Kernels::remove(kernel);
  for (const auto& [context, loaded] : library.modules) {
    if (const auto module = loaded.lock()) unload(Modules::of(*module));
  }
  Libraries::remove(handle);
}

/// A library is loaded into each context when that first needs it.
Module& module_of(CUlibrary handle, Context& context) {
  Library& library = *Libraries::get(handle);
  std::weak_ptr<Module>& loaded = library.modules[&context.owner()];
  if (const auto module = loaded.lock()) return *module;
  const auto module = load(library.ptx, context);
  for (const auto& [name, function] : module->functions)
    Functions::get(function)->kernel = library.kernels[name];
  loaded = module;
  return *module;
}

CUfunction function_of(CUkernel handle, Context& context) {
  const Kernel& kernel = *Kernels::get(handle);
  return module_of(kernel.library, context).functions[kernel.code->name];
}

void get_kernel(CUkernel* out, CUlibrary handle, const char* name) {
  at(out) = named(Libraries::get(handle)->kernels, name);
}

void library_module(CUmodule* out, CUlibrary handle) {
  at(out) = Modules::of(module_of(handle, current_context()));
}

void library_global(CUdeviceptr* out, size_t* size, CUlibrary handle, const char* name) {
  get_global(out, size, Modules::of(module_of(handle, current_context())), name);
}

void kernel_function(CUfunction* out, CUkernel handle) { at(out) = function_of(handle, current_context()); }
void kernel_library(CUlibrary* out, CUkernel handle) { at(out) = Kernels::get(handle)->library; }

/// Each kind of handle has its own queries, which do not take the other kind.
template <class Known, class Handle>
struct Queries {
  static void name(const char** out, Handle handle) { at(out) = Known::get(handle)->code->name.c_str(); }

  static void parameter(Handle handle, size_t index, size_t* offset, size_t* size) {
    const std::vector<Ptx::Parameter>& parameters = Known::get(handle)->code->parameters;
    require(index < parameters.size());
    at(offset) = parameters[index].offset;
    set_optional(size, parameters[index].size);
  }
};

using FunctionQueries = Queries<Functions, CUfunction>;
using KernelQueries = Queries<Kernels, CUkernel>;

void function_name(const char** out, CUfunction handle) {
  usable(*Functions::get(handle)->context);
  FunctionQueries::name(out, handle);
}

}  // namespace

bool is_library_kernel(CUfunction handle) {
  return Kernels::all().contains(reinterpret_cast<CUkernel>(handle));
}

Function& function_to_launch(CUfunction handle, Context& context) {
  const auto kernel = reinterpret_cast<CUkernel>(handle);
  Function& function = *Functions::get(is_library_kernel(handle) ? function_of(kernel, context) : handle);
  require(function.context == &context.owner(), CUDA_ERROR_INVALID_HANDLE);
  return function;
}

std::vector<uint64_t> addresses_of_globals(const Function& function) {
  std::vector<uint64_t> addresses;
  for (const std::string& name : function.code->globals) {
    CUdeviceptr address = 0;
    get_global(&address, nullptr, function.module, name.c_str());
    addresses.push_back(address);
  }
  return addresses;
}

void unload_modules(Context& context) {
  if (Tool* tool = g_tool) tool->context_ending(Contexts::of(context));
  std::erase_if(Functions::all(), [&](const auto& entry) { return entry.second->context == &context; });
  std::erase_if(Modules::all(), [&](const auto& entry) { return entry.second->context == &context; });
}

extern "C" [[gnu::visibility("default")]] void cudasimAttach(Tool* tool) { g_tool = tool; }

ENTRY(cuModuleLoad, , 2000, load_file);
ENTRY(cuModuleLoadData, , 2000, load_data);
ENTRY(cuModuleLoadDataEx, , 2010, load_data_ex);
ENTRY(cuModuleUnload, , 2000, unload);
ENTRY(cuModuleGetFunction, , 2000, get_function);
ENTRY(cuModuleGetGlobal, _v2, 3020, get_global);
ENTRY(cuModuleGetLoadingMode, , 11070, get_loading_mode);
ENTRY(cuFuncGetModule, , 11000, function_module);
ENTRY(cuFuncGetName, , 12030, function_name);
ENTRY(cuFuncGetParamInfo, , 12040, FunctionQueries::parameter);
ENTRY(cuLibraryLoadData, , 12000, load_library);
ENTRY(cuLibraryUnload, , 12000, unload_library);
ENTRY(cuLibraryGetKernel, , 12000, get_kernel);
ENTRY(cuLibraryGetGlobal, , 12000, library_global);
ENTRY(cuLibraryGetModule, , 12000, library_module);
ENTRY(cuKernelGetFunction, , 12000, kernel_function);
ENTRY(cuKernelGetLibrary, , 12050, kernel_library);
ENTRY(cuKernelGetName, , 12030, KernelQueries::name);
ENTRY(cuKernelGetParamInfo, , 12040, KernelQueries::parameter);

}  // namespace memguard::sim
