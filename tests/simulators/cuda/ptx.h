// PTX as far as the simulator can run it: whole numbers, branches, and loads, stores and sums in global
// memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace memguard::sim {

struct Ptx {
  struct Global {
    size_t size = 0;
    std::vector<std::byte> initial;
  };

  struct Parameter {
    size_t offset = 0;
    size_t size = 0;
  };

  struct Operand {
    enum class Kind { kNumber, kRegister, kGlobal };
    Kind kind = Kind::kNumber;
    size_t index = 0;     // among the kernel's registers or globals
    uint64_t number = 0;  // is added. A parameter stands for its offset, and a label for its instruction
  };

  struct Instruction {
    std::string name;                // "ld"
    std::vector<std::string> parts;  // "volatile", "global"
    size_t size = 0;                 // of the last type that it names
    bool is_signed = false;
    size_t result_size = 0;  // of the first
    std::vector<Operand> operands;
    Operand guard{.number = 1};
    bool is_negated = false;
    unsigned file = 0;
    unsigned line = 0;

    bool has(const char* part) const;
  };

  struct Kernel {
    /// A thread starts with %tid.x, %ntid.x, %ctaid.x and %nctaid.x in these.
    static constexpr size_t kSpecialRegisters = 4;

    size_t argument_bytes() const {
      return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
    }

    std::string name;
    std::vector<Parameter> parameters;
    std::vector<Instruction> body;
    size_t registers = kSpecialRegisters;
    std::vector<std::string> globals;
  };

  std::map<std::string, Global> globals;
  std::map<std::string, std::shared_ptr<const Kernel>> kernels;
  std::map<unsigned, std::string> files;
};

/// Fails with "JIT compiler not found" for an instruction that the simulator cannot run.
Ptx parse_ptx(const char* text);

}  // namespace memguard::sim
