#include "tests/simulators/cuda/ptx.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "tests/simulators/cuda/pages.h"

namespace memguard::sim {
namespace {

/// Words, quoted texts and single punctuation marks, without comments.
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
    if (rest_.starts_with('"')) {
      std::string text(rest_.substr(1, rest_.find('"', 1) - 1));
      rest_.remove_prefix(std::min(rest_.size(), text.size() + 2));
      return text;
    }
    size_t length = 0;
    while (length < rest_.size() && is_word(rest_[length])) ++length;
    std::string token(rest_.substr(0, length > 0 ? length : 1));
    rest_.remove_prefix(token.size());
    return token;
  }

  std::string_view rest_of_line() {
    const std::string_view line = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(line.size());
    return line;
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

/// By their names.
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

/// From its name, such as ld.volatile.global.u32.
Ptx::Instruction instruction_named(const std::string& word) {
  static const std::set<std::string> kNames = {"ld",   "st",   "atom", "mov", "cvta", "cvt", "add",
                                               "sub",  "mul",  "mad",  "shl", "and",  "or",  "xor",
                                               "setp", "selp", "bra",  "ret", "trap", "call"};
  static const std::set<std::string> kParts = {"param", "const", "global", "volatile", "to", "uni",
                                               "pred",  "lo",    "wide",   "add",      "eq", "ne",
                                               "lt",    "le",    "gt",     "ge"};
  Ptx::Instruction instruction{word.substr(0, word.find('.'))};
  require(kNames.contains(instruction.name), CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  bool has_floats = false;
  for (size_t dot = word.find('.'); dot != std::string::npos; dot = word.find('.', dot + 1)) {
    const std::string part = word.substr(dot, word.find('.', dot + 1) - dot);
    const size_t size = type_bytes(part);
    require(size <= sizeof(uint64_t) && (size != 0 || kParts.contains(part.substr(1))),
            CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
    if (size == 0) {
      instruction.parts.push_back(part.substr(1));
      continue;
    }
    if (instruction.size == 0) instruction.result_size = size;
    instruction.size = size;
    instruction.is_signed = part[1] == 's';
    has_floats = has_floats || part[1] == 'f';
  }
  const bool only_moves = instruction.name == "ld" || instruction.name == "st" || instruction.name == "mov";
  require(!has_floats || only_moves, CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  return instruction;
}

/// Reads up to the closing brace.
class BodyParser {
 public:
  BodyParser(Tokens& tokens, const Ptx& ptx, Ptx::Kernel& kernel)
      : tokens_(tokens), ptx_(ptx), kernel_(kernel), arguments_(parse_parameters(tokens, kernel)) {}

  void parse() {
    for (std::string word = tokens_.next(); word != "}"; word = tokens_.next()) {
      if (word == ".loc") {
        parse_place();
      } else if (word == ".reg" || word == ".pragma") {
        while (tokens_.next() != ";") {
        }
      } else if (std::string after = tokens_.next(); after == ":") {
        labels_[word] = kernel_.body.size();
      } else {
        parse_instruction(word, after);
      }
    }
    for (const auto& [instruction, label] : jumps_) {
      require(labels_.contains(label), CUDA_ERROR_INVALID_PTX);
      kernel_.body[instruction].operands = {{.number = labels_[label]}};
    }
    if (kernel_.body.size() == 1 && kernel_.body[0].name == "ret") kernel_.body.clear();
    kernel_.registers = registers_.size();
  }

 private:
  /// What was inlined stays at the line that called it.
  void parse_place() {
    const auto file = static_cast<unsigned>(constant(tokens_.next()));
    const auto line = static_cast<unsigned>(constant(tokens_.next()));
    if (tokens_.rest_of_line().find("inlined_at") == std::string_view::npos) place_ = {file, line};
  }

  void parse_instruction(std::string name, std::string word) {
    Ptx::Operand guard{.number = 1};
    const bool is_negated = name == "@" && word == "!";
    if (name == "@") {
      guard = operand(is_negated ? tokens_.next() : word);
      name = tokens_.next();
      word = tokens_.next();
    }
    Ptx::Instruction& instruction = kernel_.body.emplace_back(instruction_named(name));
    instruction.guard = guard;
    instruction.is_negated = is_negated;
    std::tie(instruction.file, instruction.line) = place_;
    if (instruction.name == "bra")
      jumps_.emplace_back(kernel_.body.size() - 1, std::exchange(word, tokens_.next()));
    if (instruction.name == "call")
      require(std::exchange(word, tokens_.next()) == "__assertfail", CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
    for (; word != ";"; word = tokens_.next()) {
      if (word == "+") {
        instruction.operands.back().number += constant(tokens_.next());
      } else if (word.find_first_of("[](),") != 0) {
        instruction.operands.push_back(operand(word));
      }
    }
  }

  Ptx::Operand operand(const std::string& word) {
    using Kind = Ptx::Operand::Kind;
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0 || word[0] == '-')
      return {.number = constant(word)};
    if (arguments_.contains(word)) return {.number = arguments_.at(word).offset};
    if (ptx_.globals.contains(word)) {
      kernel_.globals.push_back(word);
      return {Kind::kGlobal, kernel_.globals.size() - 1};
    }
    // Vectors, and the special registers that it lacks.
    require(word != "{" && (registers_.contains(word) || word.find('.') == std::string::npos),
            CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
    return {Kind::kRegister, registers_.try_emplace(word, registers_.size()).first->second};
  }

  Tokens& tokens_;
  const Ptx& ptx_;
  Ptx::Kernel& kernel_;
  const Arguments arguments_;
  std::map<std::string, size_t> registers_ = {
      {"%tid.x", 0}, {"%ntid.x", 1}, {"%ctaid.x", 2}, {"%nctaid.x", 3}};
  std::map<std::string, size_t> labels_;
  std::vector<std::pair<size_t, std::string>> jumps_;
  std::pair<unsigned, unsigned> place_;
};

void parse_kernel(Tokens& tokens, Ptx& ptx) {
  const auto kernel = std::make_shared<Ptx::Kernel>(Ptx::Kernel{tokens.next()});
  BodyParser(tokens, ptx, *kernel).parse();
  ptx.kernels[kernel->name] = kernel;
}

}  // namespace

bool Ptx::Instruction::has(const char* part) const { return std::ranges::count(parts, part) != 0; }

Ptx parse_ptx(const char* text) {
  Tokens tokens(text);
  require(!tokens.done() && tokens.next() == ".version", CUDA_ERROR_INVALID_IMAGE);
  Ptx ptx;
  while (!tokens.done()) {
    const std::string word = tokens.next();
    require(word != ".func" || tokens.next() == "__assertfail", CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
    if (word == ".global" || word == ".const") parse_global(tokens, ptx);
    if (word == ".entry") parse_kernel(tokens, ptx);
    if (word == ".file") {
      std::string& path = ptx.files[constant(tokens.next())];
      path = tokens.next();
    }
  }
  return ptx;
}

}  // namespace memguard::sim
