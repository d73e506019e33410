// Each form of copy and fill, once with its last byte at the end of an allocation and once a byte or row
// beyond. So every wrapper's reading of its arguments is shown to be right.
#include <dlfcn.h>

#include <string>
#include <vector>

#include "tests/frontends/hip/support.h"

using namespace memguard::test;

namespace {

constexpr size_t kSize = 1024;
constexpr size_t kPitch = 128;
constexpr size_t kWidth = 32;

struct Scene {
  bool beyond;
  StreamHandle stream = new_stream();
  Address device = device_memory(kSize);
  Address source = device_memory(2 * kSize);
  Address host = pinned_memory(2 * kSize);

  void* to = pointer(device);
  void* from = pointer(source);
  void* pinned = pointer(host);
  size_t size = kSize + (beyond ? 4 : 0);
  size_t rows = kSize / kPitch + (beyond ? 1 : 0);
  Side grid = on_device(device + kPitch - kWidth, kPitch, 4);
  Side dense = on_host(host, kWidth, 4);
  Extent box{kWidth, 4, beyond ? 3U : 2U};
};

struct Form {
  const char* name;
  std::function<Error(Scene&)> call;
  std::function<void(Scene&)> expect;
};

void upload(Scene& s) { model().copy(on_device(s.device), on_host(s.host), {s.size}); }
void download(Scene& s) { model().copy(on_host(s.host), on_device(s.device), {s.size}); }
void within(Scene& s) { model().copy(on_device(s.device), on_device(s.source), {s.size}); }
void rows(Scene& s) { model().copy(s.grid, s.dense, {kWidth, s.rows}); }
void box(Scene& s) { model().copy(s.grid, s.dense, s.box); }
void fill_rows(Scene& s) { model().fill(s.grid, {kWidth, s.rows}, 7); }
void fill_box(Scene& s) { model().fill(s.grid, s.box, 7); }
template <size_t kElement>
void fill(Scene& s) {
  model().fill(on_device(s.device), {s.size}, 7, kElement);
}

template <class T>
const T* held(const T& temporary) {
  return &temporary;
}

#define FORM(expect, name, ...)                                \
  {                                                            \
#name, [](Scene & s) { return name(__VA_ARGS__); }, expect \
  }
#define WITH_ASYNC(expect, name, ...) \
  FORM(expect, name, __VA_ARGS__), FORM(expect, name##Async, __VA_ARGS__, s.stream)
#define WITH_BOTH(expect, name, ...)                                            \
  WITH_ASYNC(expect, name, __VA_ARGS__), FORM(expect, name##_spt, __VA_ARGS__), \
      FORM(expect, name##Async_spt, __VA_ARGS__, nullptr)

const std::vector<Form> forms = {
    WITH_BOTH(upload, hipMemcpy, s.to, s.pinned, s.size, kHostToDevice),
    FORM(download, hipMemcpyWithStream, s.pinned, s.to, s.size, kInferred, s.stream),
    WITH_ASYNC(upload, hipMemcpyHtoD, s.to, s.pinned, s.size),
    WITH_ASYNC(download, hipMemcpyDtoH, s.pinned, s.to, s.size),
    WITH_ASYNC(within, hipMemcpyDtoD, s.to, s.from, s.size),
    WITH_ASYNC(within, hipMemcpyPeer, s.to, 0, s.from, 0, s.size),
    WITH_BOTH(rows, hipMemcpy2D, pointer(s.grid.base), kPitch, s.pinned, kWidth, kWidth, s.rows,
              kHostToDevice),
    WITH_ASYNC(rows, hipMemcpyParam2D, held(describe_2d(s.grid, s.dense, {kWidth, s.rows}))),
    FORM(rows, hipDrvMemcpy2DUnaligned, held(describe_2d(s.grid, s.dense, {kWidth, s.rows}))),
    WITH_BOTH(box, hipMemcpy3D, held(describe_3d(s.grid, s.dense, s.box))),
    {"hipDrvMemcpy3D", [](Scene& s) { return driver_copy_3d(s.grid, s.dense, s.box); }, box},
    {"hipDrvMemcpy3DAsync", [](Scene& s) { return driver_copy_3d(s.grid, s.dense, s.box, &s.stream); }, box},
    WITH_BOTH(fill<1>, hipMemset, s.to, 7, s.size),
    WITH_ASYNC(fill<1>, hipMemsetD8, s.to, 7, s.size),
    WITH_ASYNC(fill<2>, hipMemsetD16, s.to, 7, s.size / 2),
    WITH_ASYNC(fill<4>, hipMemsetD32, s.to, 7, s.size / 4),
    WITH_BOTH(fill_rows, hipMemset2D, pointer(s.grid.base), kPitch, 7, kWidth, s.rows),
    WITH_BOTH(fill_box, hipMemset3D, {pointer(s.grid.base), kPitch, kWidth, 4}, 7, {kWidth, 4, s.box.depth}),
};

}  // namespace

// Notes "result:bytes" under the name of each form that the runtime has.
CASE_AND_TWIN(every_form) {
  for (const Form& form : forms) {
    if (!dlsym(RTLD_DEFAULT, form.name)) continue;
    model() = {};
    Scene scene{faulty};
    form.expect(scene);
    const Error result = form.call(scene);
    OK(hipDeviceSynchronize());
    note(form.name, (std::to_string(result) + ":" + model().look()).c_str());
  }
}

namespace {

using Linear = decltype(&hipMemcpy);

void overlap_through(void* function) {
  CHECK(function);
  const Address memory = device_memory(8 * kBlock);
  model().copy(on_device(memory + 256), on_device(memory), {4 * kBlock});
  conclude(reinterpret_cast<Linear>(function)(pointer(memory + 256), pointer(memory), 4 * kBlock,
                                              kDeviceToDevice));
}

void* runtime_handle() {
  Dl_info found{};
  CHECK(dladdr(reinterpret_cast<void*>(&hipDeviceSynchronize), &found));
  return dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

}  // namespace

CASE(found_by_dlsym) { overlap_through(dlsym(runtime_handle(), "hipMemcpy")); }

CASE(found_by_get_proc_address) {
  void* function = nullptr;
  OK(hipGetProcAddress("hipMemcpy", &function, 602, 0, nullptr));
  overlap_through(function);
}

CASE(found_by_get_driver_entry_point) {
  void* function = nullptr;
  OK(hipGetDriverEntryPoint("hipMemcpy", &function, 0, nullptr));
  overlap_through(function);
}
