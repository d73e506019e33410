#include "tests/simulators/cuda/ptx.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

#include "tests/simulators/cuda/pages.h"

namespace memguard::sim {
namespace {

/// Words and single punctuation marks, without comments.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) {}

  bool done() {
    for (;;) {
      if (rest_.starts_with("//")) {
        skip_past("\n");
      } else if (rest_.starts_with("/*")) {
        skip_past("*/");
      } else if (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_.front())) != 0) {
        rest_.remove_prefix(1);
      } else {
        return rest_.empty();
      }
    }
  }

  std::string next() {
    require(!done(), CUDA_ERROR_INVALID_PTX);
    size_t length = 0;
    while (length < rest_.size() && is_word(rest_[length])) ++length;
    std::string token(rest_.substr(0, length > 0 ? length : 1));
    rest_.remove_prefix(token.size());
    return token;
  }

 private:
  static bool is_word(char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || std::strchr("._$%-", c) != nullptr;
  }

  void skip_past(std::string_view mark) {
    const size_t found = rest_.find(mark, 2);
    rest_.remove_prefix(found == std::string_view::npos ? rest_.size() : found + mark.size());
  }

  std::string_view rest_;
};

/// The bytes in a type such as .u32, or 0 for any other word.
size_t type_bytes(const std::string& word) {
  const bool is_type = word.size() > 2 && word[0] == '.' && std::strchr("busf", word[1]) != nullptr;
  return is_type ? std::strtoul(&word[2], nullptr, 10) / 8 : 0;
}

/// Integers, and floats in their exact form (0f3F800000).
uint64_t constant(const std::string& word) {
  const bool exact_float = word.size() > 2 && word[0] == '0' && std::strchr("fFdD", word[1]) != nullptr;
  char* end = nullptr;
  const uint64_t value =
      exact_float ? std::strtoull(&word[2], &end, 16) : std::strtoull(word.c_str(), &end, 0);
  require(*end == '\0', CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  return value;
}

void parse_global(Tokens& tokens, Ptx& ptx) {
  size_t element = 0;
  while (element == 0) element = type_bytes(tokens.next());
  require(element <= sizeof(uint64_t), CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  Ptx::Global& global = ptx.globals[tokens.next()];
  global.size = element;
  bool initialiser = false;
  for (std::string word = tokens.next(); word != ";"; word = tokens.next()) {
    initialiser = initialiser || word == "=";
    if (word.find_first_of("=[]{},") == 0) continue;
    const uint64_t value = constant(word);
    const auto* bytes = reinterpret_cast<const std::byte*>(&value);
    if (initialiser) {
      global.initial.insert(global.initial.end(), bytes, bytes + element);
    } else {
      global.size *= value;
    }
  }
  global.size = std::max(global.size, global.initial.size());
}

/// Parameters by their names, and by the names of the registers that hold them.
using Arguments = std::map<std::string, Ptx::Parameter>;

/// Reads up to the body's opening brace.
Arguments parse_parameters(Tokens& tokens, Ptx::Kernel& kernel) {
  Arguments arguments;
  for (std::string word = tokens.next(); word != "{"; word = tokens.next()) {
    if (word != ".param") continue;
    size_t alignment = 0;
    size_t size = 0;
    for (word = tokens.next(); word[0] == '.'; word = tokens.next()) {
      if (word == ".align") {
        // After the type, it is about what a pointer points to.
        const size_t stated = constant(tokens.next());
        if (size == 0) alignment = stated;
      } else if (size == 0) {
        size = type_bytes(word);
      }
    }
    require(size != 0, CUDA_ERROR_INVALID_PTX);
    const size_t offset = round_up(kernel.argument_bytes(), std::max(alignment, size));
    if (tokens.next() == "[") size *= constant(tokens.next());
    arguments[word] = kernel.parameters.emplace_back(Ptx::Parameter{offset, size});
  }
  return arguments;
}

/// Takes in one instruction, given as its name and operands. False if it cannot be honoured.
bool add_instruction(const std::vector<std::string>& words, Arguments& arguments, Ptx::Kernel& kernel) {
  const std::string& name = words[0];
  if (name == ".reg") return true;
  if (kernel.body != KernelBody::kReturns) return false;
  if (name == "trap") {
    kernel.body = KernelBody::kTraps;
    return true;
  }
  if (words.size() != 3 || name.find('.') == std::string::npos || !arguments.contains(words[2])) return false;
  const std::string operation = name.substr(0, name.rfind('.'));
  const size_t size = type_bytes(name.substr(operation.size()));
  const Ptx::Parameter source = arguments[words[2]];
  if (size == 0 || size > sizeof(uint64_t)) return false;
  if (operation == "ld.param" || operation == "cvta.to.global") {
    arguments[words[1]] = {source.offset, size};
    return size <= source.size;
  }
  kernel.access_size = size;
  // A compiler drops any other load whose value is not used.
  if (operation == "ld.volatile.global") {
    kernel.body = KernelBody::kLoads;
    kernel.pointer = source;
  } else if (operation == "st.global" && arguments.contains(words[1]) && source.size <= sizeof(uint64_t)) {
    kernel.body = KernelBody::kStores;
    kernel.pointer = arguments[words[1]];
    kernel.value = source;
  }
  return kernel.pointer.size == sizeof(uint64_t);
}

using Words = std::vector<std::string>;

/// again: ld.volatile.global.u32 word, [pointer]; setp.eq.u32 unset, word, 0; @unset bra again;
bool add_spin(std::span<const Words> body, Arguments& arguments, Ptx::Kernel& kernel) {
  if (body.size() != 3 || body[0].size() != 5 || body[0][2] != "ld.volatile.global.u32" ||
      body[1].size() != 4)
    return false;
  const std::string& unset = body[1][1];
  if (body[1] != Words{"setp.eq.u32", unset, body[0][3], "0"} ||
      body[2] != Words{"@", unset, "bra", body[0][0]} ||
      !add_instruction({body[0].begin() + 2, body[0].end()}, arguments, kernel))
    return false;
  kernel.body = KernelBody::kSpins;
  return true;
}

/// setp.ne.u32 holds, value, 0; @holds ret; a cvta.global.u64 for each text; call __assertfail, (...);
bool add_assert(std::span<const Words> body, const Arguments& arguments, const Ptx& ptx,
                Ptx::Kernel& kernel) {
  if (body.size() != 6 || body[0].size() != 4 || !arguments.contains(body[0][2])) return false;
  const std::string& holds = body[0][1];
  const Words& call = body[5];
  if (body[0] != Words{"setp.ne.u32", holds, body[0][2], "0"} || body[1] != Words{"@", holds, "ret"} ||
      call.size() != 7 || call[0] != "call" || call[1] != "__assertfail")
    return false;
  std::map<std::string, std::string> texts;
  for (const Words& words : body.subspan(2, 3)) {
    if (words.size() != 3 || words[0] != "cvta.global.u64" || !ptx.globals.contains(words[2])) return false;
    for (const std::byte letter : ptx.globals.at(words[2]).initial) {
      if (letter != std::byte{}) texts[words[1]] += static_cast<char>(letter);
    }
  }
  kernel.body = KernelBody::kAsserts;
  kernel.value = arguments.at(body[0][2]);
  kernel.assertion = {texts[call[2]], texts[call[3]], static_cast<unsigned>(constant(call[4])),
                      texts[call[5]]};
  return true;
}

void parse_kernel(Tokens& tokens, Ptx& ptx) {
  const auto kernel = std::make_shared<Ptx::Kernel>(Ptx::Kernel{tokens.next()});
  Arguments arguments = parse_parameters(tokens, *kernel);
  std::vector<Words> body;
  for (std::string word = tokens.next(); word != "}"; word = tokens.next()) {
    Words& words = body.emplace_back(Words{word});
    while ((word = tokens.next()) != ";") {
      if (word.find_first_of("[](),") != 0) words.push_back(word);
    }
  }
  if (!body.empty() && body.back() == Words{"ret"}) body.pop_back();
  std::span<const Words> rest = body;
  while (!rest.empty() && add_instruction(rest[0], arguments, *kernel)) rest = rest.subspan(1);
  require(rest.empty() || (kernel->body == KernelBody::kReturns &&
                           (add_spin(rest, arguments, *kernel) || add_assert(rest, arguments, ptx, *kernel))),
          CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  ptx.kernels[kernel->name] = kernel;
}

}  // namespace

Ptx parse_ptx(const char* text) {
  Tokens tokens(text);
  require(!tokens.done() && tokens.next() == ".version", CUDA_ERROR_INVALID_IMAGE);
  Ptx ptx;
  while (!tokens.done()) {
    const std::string word = tokens.next();
    require(word != ".func" || tokens.next() == "__assertfail", CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
    if (word == ".global" || word == ".const") parse_global(tokens, ptx);
    if (word == ".entry") parse_kernel(tokens, ptx);
  }
  return ptx;
}

}  // namespace memguard::sim
