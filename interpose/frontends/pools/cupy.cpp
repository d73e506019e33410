// CuPy's pool calls the memory hooks that the current thread has set, and a thread without memguard's could
// hand out a block unseen. So as Python loads the pool's module, memguard takes the place of the two
// functions by which that module asks for a thread's hooks. All here runs with Python's lock, or its thread
// state, held.
#include <link.h>

#include <unistd.h>
#include <array>
#include <atomic>

#include "interpose/attach/entry_point.h"
#include "interpose/attach/loader.h"
#include "interpose/frontends/pools/allocator_hooks.h"

namespace memguard::pools {
namespace {

struct Object;

// A PyMethodDef whose function takes its arguments, and then the keywords' values, as an array.
struct Method {
  static constexpr int kFastWithKeywords = 0x82;

  const char* name = nullptr;
  Object* (*function)(Object*, Object* const*, ssize_t, Object* keywords) = nullptr;
  int flags = kFastWithKeywords;
  const char* help = nullptr;
};

// All are in Python's stable ABI.
struct Python {
  template <class T>
  T* find(std::string_view symbol) {
    void* address = find_export(symbol).address;
    complete = complete && address != nullptr;
    return reinterpret_cast<T*>(address);
  }
  bool complete = true;

#define PYTHON(name, ...) std::add_pointer_t<__VA_ARGS__> name = find<__VA_ARGS__>(#name)
  PYTHON(Py_IncRef, void(Object*));
  PYTHON(Py_DecRef, void(Object*));
  PYTHON(PyErr_Clear, void());
  PYTHON(PyImport_ImportModule, Object*(const char*));
  PYTHON(PyImport_GetModuleDict, Object*());
  PYTHON(PyModule_New, Object*(const char*));
  PYTHON(PyModule_GetDict, Object*(Object*));
  PYTHON(PyModule_AddFunctions, int(Object*, Method*));
  PYTHON(PyDict_New, Object*());
  PYTHON(PyDict_GetItemString, Object*(Object*, const char*));
  PYTHON(PyDict_SetItemString, int(Object*, const char*, Object*));
  PYTHON(PyDict_Update, int(Object*, Object*));
  PYTHON(PyTuple_Size, ssize_t(Object*));
  PYTHON(PyTuple_GetItem, Object*(Object*, ssize_t));
  PYTHON(PyUnicode_CompareWithASCIIString, int(Object*, const char*));
  PYTHON(PyLong_AsUnsignedLongLongMask, unsigned long long(Object*));
  PYTHON(PyCapsule_GetName, const char*(Object*));
  PYTHON(PyCapsule_GetPointer, void*(Object*, const char*));
  PYTHON(PyCapsule_SetPointer, int(Object*, void*));
  PYTHON(Py_CompileString, Object*(const char*, const char*, int));
  PYTHON(PyEval_EvalCode, Object*(Object*, Object*, Object*));
#undef PYTHON
  Object* none = find<Object>("_Py_NoneStruct");
};

// Set once, as the module is imported.
const Python* g_python = nullptr;
Object* (*g_start_module)() = nullptr;
int (*g_thread_has_hooks)(int) = nullptr;
Object* (*g_hooks_of_thread)(int) = nullptr;
Object* g_own_hooks = nullptr;  // a dictionary with the one hook
bool g_hooked = false;

// A function that one Cython module offers to others, as a capsule that is named by its type.
struct Offered {
  Offered(Object* module, const char* name, std::string_view type) {
    const Python& python = *g_python;
    Object* globals = module != nullptr ? python.PyModule_GetDict(module) : nullptr;
    Object* all = globals != nullptr ? python.PyDict_GetItemString(globals, "__pyx_capi__") : nullptr;
    capsule = all != nullptr ? python.PyDict_GetItemString(all, name) : nullptr;
    const char* actual = capsule != nullptr ? python.PyCapsule_GetName(capsule) : nullptr;
    if (actual != nullptr && actual == type) function = python.PyCapsule_GetPointer(capsule, actual);
    python.PyErr_Clear();
  }

  Object* capsule = nullptr;
  void* function = nullptr;
};

Handle current_stream() {
  static const auto function = reinterpret_cast<intptr_t (*)()>(
      Offered(g_python->PyDict_GetItemString(g_python->PyImport_GetModuleDict(), "cupy.cuda.stream"),
              "get_current_stream_ptr", "intptr_t (void)")
          .function);
  const intptr_t stream = function != nullptr ? function() : 0;
  if (stream != -1) return stream;
  g_python->PyErr_Clear();
  return 0;
}

// 0 if it was not given.
uint64_t keyword(Object* const* values, Object* keywords, const char* name) {
  const Python& python = *g_python;
  for (ssize_t i = 0, count = keywords != nullptr ? python.PyTuple_Size(keywords) : 0; i < count; ++i) {
    if (python.PyUnicode_CompareWithASCIIString(python.PyTuple_GetItem(keywords, i), name) != 0) continue;
    const uint64_t value = python.PyLong_AsUnsignedLongLongMask(values[i]);
    if (value != UINT64_MAX) return value;
    python.PyErr_Clear();
  }
  return 0;
}

Object* nothing(Object* = nullptr, Object* const* = nullptr, ssize_t = 0, Object* = nullptr) {
  g_python->Py_IncRef(g_python->none);
  return g_python->none;
}

Object* after_malloc(Object*, Object* const* values, ssize_t count, Object* keywords) {
  if (const Address address = keyword(values + count, keywords, "mem_ptr")) {
    const NewBlock block{.address = address,
                         .size = keyword(values + count, keywords, "size"),
                         .stream = current_stream(),
                         .tensor = true};
    block_made(block);
    may_fill(block);
  } else if (const Size size = keyword(values + count, keywords, "size")) {
    block_refused("CuPy's allocation", static_cast<int>(keyword(values + count, keywords, "device_id")),
                  size);
  }
  return nothing();
}

Object* before_free(Object*, Object* const* values, ssize_t count, Object* keywords) {
  block_ended(keyword(values + count, keywords, "mem_ptr"));
  return nothing();
}

int thread_has_hooks(int direct) { return blocks_are_on() ? 1 : g_thread_has_hooks(direct); }

// The thread's own dictionary is left as the program made it.
Object* hooks_of_thread(int direct) {
  const Python& python = *g_python;
  if (!blocks_are_on()) return g_hooks_of_thread(direct);
  if (g_thread_has_hooks(direct) == 0) {
    python.Py_IncRef(g_own_hooks);
    return g_own_hooks;
  }
  Object* theirs = g_hooks_of_thread(direct);
  Object* all = theirs != nullptr ? python.PyDict_New() : nullptr;
  // Ours is first, so that it is called even if another raises.
  if (all != nullptr &&
      (python.PyDict_Update(all, g_own_hooks) != 0 || python.PyDict_Update(all, theirs) != 0))
    python.Py_DecRef(std::exchange(all, nullptr));
  python.Py_DecRef(theirs);
  return all;
}

// A module serves as the hook. Its functions add no Python frame to a block's site.
Object* make_own_hooks() {
  static constinit std::array<Method, 7> methods = {{{"alloc_preprocess", nothing},
                                                     {"alloc_postprocess", nothing},
                                                     {"malloc_preprocess", nothing},
                                                     {"malloc_postprocess", after_malloc},
                                                     {"free_preprocess", before_free},
                                                     {"free_postprocess", nothing},
                                                     {}}};
  const Python& python = *g_python;
  Object* hook = python.PyModule_New("memguard");
  Object* hooks = hook != nullptr ? python.PyDict_New() : nullptr;
  const bool made = hooks != nullptr && python.PyModule_AddFunctions(hook, methods.data()) == 0 &&
                    python.PyDict_SetItemString(hooks, "memguard's blocks", hook) == 0;
  python.Py_DecRef(hook);
  return made ? hooks : nullptr;
}

void hook_in() {
  const Python& python = *g_python;
  // The pool's module is about to import this one itself.
  Object* module = python.PyImport_ImportModule("cupy.cuda.memory_hook");
  const Offered has(module, "_has_memory_hooks", "int (int __pyx_skip_dispatch)");
  const Offered get(module, "get_memory_hooks", "PyObject *(int __pyx_skip_dispatch)");
  if (has.function != nullptr && get.function != nullptr) g_own_hooks = make_own_hooks();
  if (g_own_hooks != nullptr) {
    g_thread_has_hooks = reinterpret_cast<int (*)(int)>(has.function);
    g_hooks_of_thread = reinterpret_cast<Object* (*)(int)>(get.function);
    python.PyCapsule_SetPointer(has.capsule, reinterpret_cast<void*>(thread_has_hooks));
    python.PyCapsule_SetPointer(get.capsule, reinterpret_cast<void*>(hooks_of_thread));
    g_hooked = true;
  }
  python.Py_DecRef(module);
  python.PyErr_Clear();
}

// CuPy has no variable for its allocator, and sets its pool as the last step of its import. This takes the
// place of that one call.
void choose_async_allocator() {
  constexpr int kWholeFile = 257;
  constexpr const char* kScript = R"(
import sys, types
package = sys.modules["cupy.cuda"]
def set_once(pool):
    package.__class__ = types.ModuleType
    package.set_allocator(package.malloc_async)
class Importing(types.ModuleType):
    def __getattribute__(self, name):
        return set_once if name == "set_allocator" else types.ModuleType.__getattribute__(self, name)
package.__class__ = Importing
)";
  Complaints ignored;
  const Options options = parse_environment(environ, ignored);
  if (options.cupy_allocator != CupyAllocator::async || options.mode == Mode::off) return;
  const Python& python = *g_python;
  Object* code = python.Py_CompileString(kScript, "<memguard>", kWholeFile);
  Object* builtins = python.PyImport_ImportModule("builtins");
  Object* names = python.PyDict_New();
  if (code != nullptr && builtins != nullptr && names != nullptr &&
      python.PyDict_SetItemString(names, "__builtins__", builtins) == 0)
    python.Py_DecRef(python.PyEval_EvalCode(code, names, names));
  for (Object* object : {code, builtins, names}) python.Py_DecRef(object);
  python.PyErr_Clear();
}

Object* start_module() {
  if (g_python == nullptr) {
    static const Python python;
    g_python = &python;
    if (python.complete) hook_in();
    if (python.complete) choose_async_allocator();
  }
  return g_start_module();
}

void* wrap_start(void* handle, void* answer) {
  const std::string_view path = static_cast<const link_map*>(handle)->l_name;
  if (answer == nullptr || g_start_module != nullptr ||
      path.find("cupy/cuda/memory.") == std::string_view::npos)
    return answer;
  g_start_module = reinterpret_cast<Object* (*)()>(answer);
  return reinterpret_cast<void*>(start_module);
}

}  // namespace

MEMGUARD_LOOKUP(PyInit_memory, wrap_start);

std::string_view cupy_note() {
  if (g_start_module == nullptr || g_hooked) return {};
  return "this CuPy's pool has no hooks that memguard knows, so only its allocations were checked";
}

}  // namespace memguard::pools
