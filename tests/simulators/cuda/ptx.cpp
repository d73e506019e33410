#include "tests/simulators/cuda/ptx.h"

#include <cctype>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "tests/simulators/cuda/entry.h"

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

void parse_kernel(Tokens& tokens, Ptx& ptx) {
  const std::string name = tokens.next();
  while (tokens.next() != "{") continue;
  std::string body;
  for (std::string word = tokens.next(); word != "}"; word = tokens.next()) body += word;
  const bool traps = body == "trap;" || body == "trap;ret;";
  require(traps || body.empty() || body == "ret;", CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  ptx.kernels[name] = traps ? KernelBody::kTraps : KernelBody::kReturns;
}

}  // namespace

Ptx parse_ptx(const char* text) {
  Tokens tokens(text);
  require(!tokens.done() && tokens.next() == ".version", CUDA_ERROR_INVALID_IMAGE);
  Ptx ptx;
  while (!tokens.done()) {
    const std::string word = tokens.next();
    require(word != ".func", CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
    if (word == ".global" || word == ".const") parse_global(tokens, ptx);
    if (word == ".entry") parse_kernel(tokens, ptx);
  }
  return ptx;
}

}  // namespace memguard::sim
