#include "analysis/core/stack.h"

#include <algorithm>
#include <array>

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kWordLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$";

// Removes `prefix` from `text`, if it is there and ends with a whole word.
bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  if (text.size() > prefix.size() && kWordLetters.find(prefix.back()) != kNone &&
      kWordLetters.find(text[prefix.size()]) != kNone) {
    return false;
  }
  text.remove_prefix(prefix.size());
  return true;
}

// The length of the brackets that open `text`, with what they hold; kNone if they never close.
size_t bracketed_length(std::string_view text) {
  constexpr std::string_view kOpeners = "([{<";
  std::string closers;
  for (size_t i = 0; i < text.size(); ++i) {
    // Within other brackets, < and > may be comparisons.
    const bool may_compare = text[i] == '<' && !closers.empty() && closers.back() != '>';
    if (const size_t kind = kOpeners.find(text[i]); kind != kNone && !may_compare) closers += ")]}>"[kind];
    if (text[i] == closers.back()) closers.pop_back();
    if (closers.empty()) return i + 1;
  }
  return kNone;
}

// The length of what follows the word `operator`: its signs, or words such as `new` or `unsigned long`.
size_t operator_length(std::string_view text) {
  if (text.starts_with("()") || text.starts_with("[]")) return 2;
  const size_t end = text.starts_with(' ')
                         ? text.find_first_of("(<")
                         : text.find_first_not_of("+-*/%^&|~!=>,", text.find_first_not_of('<'));
  return std::min(end, text.size());
}

// Takes a demangled name.
std::string without_types(std::string_view rest) {
  std::string name;
  while (!rest.empty() && !rest.starts_with(" [clone ")) {
    if (skip(rest, "(anonymous namespace)::") || skip(rest, " const") || skip(rest, " volatile") ||
        skip(rest, " &&") || skip(rest, " &")) {
      continue;
    }
    size_t length = 1;
    if ((name.empty() || name.back() == ':') && skip(rest, "operator")) {
      length = operator_length(rest);
      append(name, "operator", rest.substr(0, length));
    } else if (rest.substr(0, 1).find_first_of("([{<") == 0) {
      length = bracketed_length(rest);
      if (length == kNone) return {};
      const std::string_view group = rest.substr(0, length);
      if (group.starts_with("{lambda") && group.find('#') != kNone) {
        append(name, "{lambda", group.substr(group.rfind('#')));
        if (rest.substr(length).starts_with("::operator()"))
          length += std::string_view("::operator()").size();
      } else if (group[0] == '{') {
        name += group;
      }
    } else if (rest.substr(0, 1).find_first_of(")]}>") == 0) {
      return {};
    } else if (rest[0] != ' ') {
      name += rest[0];
    } else if (!rest.starts_with(" <")) {
      name.clear();  // that was the return type
    }
    rest.remove_prefix(length);
  }
  return name;
}

// Inductor's cache may be anywhere, but it names a file "xy/cxy....py", after a hash in base 32.
bool is_inductors(std::string_view path) {
  constexpr size_t kHashLetters = 52;
  const std::string_view name = file_name(path);
  return name.starts_with('c') &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz234567") == kHashLetters &&
         path.ends_with(concat('/', name.substr(1, 2), '/', name));
}

bool is_generated(const Frame& frame) {
  constexpr auto kPlaces = std::to_array<std::string_view>(
      {"/torchinductor_", "/.triton/", "/__triton_launcher", "<eval_with_key>", "/.cupy/"});
  // Inductor's launcher of Triton kernels, and Triton's binder of arguments.
  if (frame.file == "<string>") return frame.function == "launcher" || frame.function == "dynamic_func";
  return has_any(frame.file, kPlaces) || has_any(frame.module, kPlaces) || is_inductors(frame.file);
}

}  // namespace

Author author_of(const Frame& frame) {
  if (is_generated(frame)) return Author::generator;
  if (frame.file == "<string>") return Author::unknown;
  constexpr auto kModules = std::to_array<std::string_view>(
      {"libmemguard", "libc.so", "libffi", "libstdc++", "libgomp", "libomp", "libpython", "libc10",
       "libtorch", "libkokkos",
       // The vendors' runtimes and libraries
       "libcuda.so", "libcudart", "libcublas", "libcupti", "libcudnn", "libcufft", "libcurand", "libcusolver",
       "libcusparse", "libnccl", "libnvshmem", "libamdhip64", "libhsa-", "librccl", "librocblas",
       "libhipblas",
       // MPI and its transports
       "libmpi.so", "libmpi_", "libmpich", "libmpicxx", "libmpifort", "libopen-pal", "libmca_", "mca_",
       "libucp.", "libuct", "libucs.", "libucm", "libucc", "libfabric"});
  // A static runtime or MPI is part of the program, and the runtime's inner functions are renamed.
  constexpr auto kFunctions = std::to_array<std::string_view>(
      {// The CUDA runtime
       "libcudart_static_", "__cudart", "cudart::", "cudaMem", "cudaMalloc", "cudaFree", "cudaHost",
       "cudaGraph", "cudaDevice", "cudaStream", "cudaIpc", "cudaLaunch", "cudaEvent", "cudaError cuda",
       "__cudaLaunch", "__device_stub_", "memguard_block_",
       // MPI
       "MPI_", "PMPI_", "MPIR_", "MPID", "MPL_", "ompi_", "opal_", "mca_", "yaksuri_"});
  constexpr auto kFolders = std::to_array<std::string_view>(
      {"/usr/include/", "/include/c++/", "/include/cuda", "/include/thrust/", "/include/cccl/",
       "/include/hip/", "/include/crt/", "-linux/include/", "/cuda/include/", "/lib/python3",
       "/site-packages/", "/dist-packages/", "<frozen ", "/lib64/python3", kNoPythonFrames,
       // What compiles and launches kernels, also where it runs from a checkout
       "/torch/_dynamo/", "/torch/_functorch/", "/torch/_inductor/", "/triton/backends/", "/triton/compiler/",
       "/triton/runtime/", "cupy/_core/", "cupy/cuda/", "cupy_backends/"});
  constexpr auto kModuleFolders = std::to_array<std::string_view>(
      {"/cupy/_core/", "/cupy/cuda/", "/cupy_backends/", "/triton/_C/", "/lib-dynload/"});
  const auto starts = [](std::string_view text, const auto& prefixes) {
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [&](auto prefix) { return text.starts_with(prefix); });
  };
  const bool in_library = starts(file_name(frame.module), kModules) || starts(frame.function, kFunctions) ||
                          has_any(frame.file, kFolders) || has_any(frame.module, kModuleFolders);
  return in_library ? Author::library : Author::user;
}

bool is_from_graph_tree(const Stack& stack) {
  return std::ranges::any_of(stack,
                             [](const Frame& frame) { return frame.file.ends_with("cudagraph_trees.py"); });
}

std::string call_written(const Stack& stack) {
  constexpr std::array<std::string_view, 9> kFamilies = {"cuda",     "cublas", "cudnn", "cufft", "cusolver",
                                                         "cusparse", "nccl",   "hip",   "MPI_"};
  std::string outermost;
  for (const Frame& frame : by_language(stack).native) {
    if (is_users(frame)) break;
    std::string function = function_text(frame);
    if (function.starts_with("PMPI_")) function.erase(0, 1);
    for (const std::string_view family : kFamilies) {
      const char next = function.size() > family.size() ? function[family.size()] : ' ';
      if (!function.starts_with(family) || next < 'A' || next > 'Z' || function.find(':') != kNone) continue;
      // The headers add suffixes such as _ptsz and _v2.
      outermost = function.substr(0, function.find_first_of(family == "MPI_" ? "." : "._"));
    }
  }
  return outermost;
}

Languages by_language(const Stack& stack) {
  const auto native = std::ranges::find_if_not(stack, is_python);
  if (native == stack.begin()) return {std::nullopt, stack};
  const bool has_frames = stack.front().file != kNoPythonFrames;
  return {std::span(stack.begin(), has_frames ? native : stack.begin()), {native, stack.end()}};
}

bool is_interpreter(std::string_view module) {
  const std::string_view name = file_name(module);
  return name.starts_with("python3") || name.starts_with("libpython3");
}

std::span<const Frame> frames_of_site(const Stack& stack) {
  const auto python = by_language(stack).python;
  if (!python || python->empty()) return stack;
  return {stack.begin(), std::ranges::find_if(stack, is_interpreter, &Frame::module)};
}

std::span<const Frame> telling_native_frames(const Stack& stack) {
  const auto [python, native] = by_language(stack);
  if (!python || python->empty()) return native;
  const std::span<const Frame> inner = frames_of_site(stack).subspan(python->size());
  return std::ranges::any_of(inner, is_users) ? inner : std::span<const Frame>();
}

const Frame* own_frame(const Stack& stack) {
  const auto [python, native] = by_language(stack);
  const std::span<const Frame> frames = python && !python->empty() ? *python : native;
  if (frames.empty()) return stack.empty() ? nullptr : stack.data();
  auto own = std::ranges::find_if(frames, is_users);
  if (own == frames.end()) return &*std::ranges::max_element(frames, {}, author_of);
  // nvcc puts a host function with the kernel's name and line between the launch and its stub.
  if (own != frames.begin() && frames.end() - own > 1 && own[-1].function.find("__device_stub_") != kNone) {
    const std::string name = function_text(*own);
    const std::string last = name.substr(name.rfind(':') + 1);
    if (own[-1].function.find(concat(last.size(), last)) != kNone) ++own;
  }
  return &*own;
}

std::vector<SiteLine> lines_of_site(std::string_view label, const Stack& stack) {
  if (stack.empty()) return {};
  const SiteLine own{label, *own_frame(stack)};
  const Frame& innermost = stack.front();
  if (!is_python(innermost) || &innermost == &own.frame) return {own};
  return {own, {innermost.file == kNoPythonFrames ? "  in" : "  through", innermost}};
}

std::string function_text(const Frame& frame) {
  // The demangler gives up on symbols of over 1,024 letters.
  if (frame.function.starts_with("_Z") && !frame.module.empty()) return {};
  // A lambda that was inlined has no other name than this in the debug information.
  if (frame.function.starts_with("operator()")) return {};
  const bool plain = frame.module.empty() || frame.function.find_first_of("(<") == kNone;
  return plain ? frame.function : without_types(frame.function);
}

std::string place_text(const Frame& frame, bool brief) {
  if (frame.file == kNoPythonFrames) return "a thread with no Python frames, as in a backward pass";
  if (frame.file == kUnseenPool) return "its pool, which memguard cannot see into";
  if (frame.file.empty()) return concat(file_name(frame.module), '+', hex_text(frame.offset));
  return concat(brief ? file_name(frame.file) : frame.file, ':', frame.line);
}

}  // namespace memguard
