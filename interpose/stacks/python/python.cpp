#include "interpose/stacks/python/python.h"

#include <array>
#include <memory>
#include <string>

#include "interpose/attach/entry_point.h"
#include "interpose/attach/loader.h"
#include "interpose/stacks/modules.h"

namespace memguard {
namespace {

// The same in every release.
constexpr Size kTypeInstanceSize = 32;
constexpr Size kTypeDestructor = 48;
constexpr Size kStringLength = 16;
constexpr Size kStringState = 32;

constexpr size_t kMostLetters = 1000;

template <class T = Address>
T field(Address object, Size offset) {
  return PythonStack::field<T>(object, offset);
}

// One flag stands for many addresses. A shared one only costs the threads their caches.
constinit std::array<std::atomic<bool>, 1 << 16> g_code_met{};
std::atomic<bool>& met(Address code) { return g_code_met[code * 0x9e3779b97f4a7c15 >> 48]; }

using Destructor = void (*)(void*);
constinit std::atomic<Destructor> g_destroy_code{nullptr};

void destroy_code(void* code) {
  if (met(address_of(code)).exchange(false)) ++g_python_code_frees;
  g_destroy_code.load()(code);
}

// The interpreter's own way to watch code objects needs its lock, and is not in every release.
void watch_code_objects(Address code_type) {
  const std::atomic_ref slot(*static_cast<Destructor*>(pointer_to(code_type + kTypeDestructor)));
  const Destructor own = slot.load();
  if (own == destroy_code) return;  // another thread was first
  g_destroy_code = own;
  slot.store(destroy_code);
}

template <class Function>
Function* function_named(std::string_view symbol) {
  return reinterpret_cast<Function*>(find_export(symbol).address);
}

void adopt_interpreter() {
  const auto version = function_named<const char*()>("Py_GetVersion");
  const PythonLayout* layout = version != nullptr ? python_layout(version()) : nullptr;
  if (layout == nullptr) return;
  auto python = std::make_unique<const Interpreter>(Interpreter{
      *layout, address_of(find_export("PyCode_Type").address), function_named<int()>("Py_IsInitialized"),
      function_named<Address()>("PyGILState_GetThisThreadState"),
      // The newer one reads only what never changes, even while another thread starts a tracer.
      find_export(layout->position_is_index ? "PyCode_Addr2Line" : "PyCode_Addr2Location").address});
  if (python->code_type == 0 || python->is_running == nullptr || python->this_thread == nullptr ||
      python->find_line == nullptr)
    return;
  // Free-threaded builds, and some for debugging, have larger objects.
  if (field(python->code_type, kTypeInstanceSize) != layout->code_size) return;
  watch_code_objects(python->code_type);
  g_interpreter = python.release();
}

void append_utf8(std::string& text, uint32_t letter) {
  // Python keeps the bytes of a file name that are not UTF-8 as these.
  if (letter < 0x80 || (letter >= 0xdc80 && letter <= 0xdcff))
    return text.push_back(static_cast<char>(letter));
  const int extra = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xff80 >> extra & 0xff) | letter >> 6 * extra);
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (letter >> 6 * i & 0x3f));
}

// Python's own conversion allocates, and so needs its lock.
std::string text_of(const PythonLayout& layout, Address string) {
  const auto state = field<uint8_t>(string, kStringState);
  const unsigned width = state >> 2 & 7;
  const bool compact = (state & 0x20) != 0;
  const bool ascii = (state & 0x40) != 0;
  const size_t length = width != 0 ? std::min<size_t>(field(string, kStringLength), kMostLetters) : 0;
  if (compact && ascii) return {static_cast<const char*>(pointer_to(string + layout.ascii_size)), length};
  const Address letters = compact ? string + layout.compact_size : field(string, layout.compact_size);
  std::string text;
  for (size_t i = 0; i < length; ++i) {
    append_utf8(text, width == 1   ? field<uint8_t>(letters, i)
                      : width == 2 ? field<uint16_t>(letters, 2 * i)
                                   : field<uint32_t>(letters, 4 * i));
  }
  return text;
}

// Not above 0 for an instruction that has none.
int line_of(const Interpreter& python, Address frame, Address code) {
  const PythonLayout& layout = python.layout;
  if (layout.position_is_index)
    return reinterpret_cast<int (*)(Address, int)>(python.find_line)(code,
                                                                     2 * field<int>(frame, layout.position));
  const auto offset = static_cast<int>(field(frame, layout.position) - (code + layout.code_size));
  int line = 0;
  int unused = 0;
  reinterpret_cast<int (*)(Address, int, int*, int*, int*, int*)>(python.find_line)(
      code, offset, &line, &unused, &unused, &unused);
  return line;
}

}  // namespace

bool look_for_python() {
  static constinit std::atomic<uint64_t> loads_searched{0};
  if (g_interpreter != nullptr) return true;
  const uint64_t loads = modules_loaded();
  if (loads_searched == loads) return g_interpreter != nullptr;
  constexpr std::string_view kSymbol = "PyGILState_GetThisThreadState";
  const Export found = find_export(kSymbol);
  if (found.in_program) {
    adopt_interpreter();
  } else if (found.address != nullptr) {
    // A library must have finished loading, and must stay.
    const LoaderLock lock;
    if (!lock) return false;
    pin(find_export(kSymbol).address);
    adopt_interpreter();
  }
  loads_searched = loads;
  return g_interpreter != nullptr;
}

uint32_t PythonStack::read(size_t most, Stack& stack) const {
  if (python_ == nullptr) return 0;
  const PythonLayout& layout = python_->layout;
  size_t kept = 0;
  Author best = Author::generator;
  bool from_multiprocessing = false;
  // What torch.compile puts in place of a function has that function's name, but no line of it.
  enum class Compiled : uint8_t { no, in_graph, in_stand_in } compiled = Compiled::no;
  uint32_t reach = 0;
  for (Address frame = frame_; frame != 0; frame = field(frame, layout.previous)) {
    ++reach;
    const Address code = code_of(frame);
    if (code == 0) continue;
    met(code) = true;
    Frame found{.file = text_of(layout, field(code, layout.file))};
    // multiprocessing starts its children with a `python -c` of its own.
    if (found.file == "<string>" && from_multiprocessing) continue;
    from_multiprocessing = found.file.find("/multiprocessing/") != std::string::npos;
    found.function = text_of(layout, field(code, layout.file + sizeof(Address)));
    const Author author = author_of(found);
    const bool is_dynamos = found.file.ends_with("torch/_dynamo/eval_frame.py");
    if (compiled == Compiled::in_stand_in && !is_dynamos) continue;
    if (compiled == Compiled::in_stand_in) {
      compiled = Compiled::no;
    } else if (author == Author::generator || (is_dynamos && compiled == Compiled::in_graph)) {
      compiled = is_dynamos ? Compiled::in_stand_in : Compiled::in_graph;
    }
    if (kept >= most && author <= best) continue;
    // The interpreter's own stubs have no lines.
    const int line = line_of(*python_, frame, code);
    if (line <= 0 || found.file.empty()) continue;
    found.line = line;
    stack.push_back(std::move(found));
    best = std::max(best, author);
    if (++kept >= most && best == Author::user) return reach;
  }
  if (kept == 0) stack.push_back({.file = std::string(kNoPythonFrames)});
  return reach + 1;  // it matters that nothing follows
}

}  // namespace memguard
