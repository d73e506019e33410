// Runs a kernel's threads, one after the other.
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <thread>

#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/module.h"
#include "tests/simulators/cuda/tool.h"

// The driver imports this very symbol, which a fortified or optimised call would not use.
extern "C" int plain_vfprintf(FILE* file, const char* format, va_list values) __asm__("vfprintf");

namespace memguard::sim {
namespace {

/// A GPU knows pages, and not blocks: a freed block's bytes are there for as long as its slab is.
std::byte* reach(Address address, CUmemAccess_flags need, Context& context) {
  if (const Region* region = find_region(address)) {
    require(kernel_may_use(*region, need, context), CUDA_ERROR_ILLEGAL_ADDRESS);
    return region->bytes + (address - region->base);
  }
  const Slab* slab = Slab::find(address);
  if (slab == nullptr) fail(CUDA_ERROR_ILLEGAL_ADDRESS);
  return slab->backing()->bytes() + (address - slab->base());
}

void print(const char* format, ...) {
  va_list values;
  va_start(values, format);
  plain_vfprintf(stderr, format, values);
  va_end(values);
}

/// The low `size` bytes, widened again. A size of 0 is a predicate's.
uint64_t as_type(uint64_t value, size_t size, bool is_signed) {
  const size_t unused = size == 0 ? 0 : 64 - 8 * size;
  return is_signed ? static_cast<uint64_t>(static_cast<int64_t>(value << unused) >> unused)
                   : value << unused >> unused;
}

bool compare(const Ptx::Instruction& instruction, uint64_t a, uint64_t b) {
  const bool less = instruction.is_signed ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
  if (a == b) return instruction.has("eq") || instruction.has("le") || instruction.has("ge");
  return instruction.has("ne") || instruction.has(less ? "lt" : "gt") || instruction.has(less ? "le" : "ge");
}

class Grid {
 public:
  Grid(std::shared_ptr<const Launch> launch, Context& context, Tool::Patch patch)
      : launch_(std::move(launch)), context_(&context), patch_(std::move(patch)) {}

  Progress operator()() {
    const Ptx::Kernel& code = *launch_->function.code;
    for (; !code.body.empty() && thread_ < uint64_t{launch_->blocks} * launch_->threads; ++thread_) {
      if (registers_.empty()) {
        registers_ = {thread_ % launch_->threads, launch_->threads, thread_ / launch_->threads,
                      launch_->blocks};
        registers_.resize(code.registers);
        next_ = 0;
      }
      if (!run_thread(code.body)) return Progress::kBlocked;
      registers_.clear();
    }
    require(!has_failed_assert_, CUDA_ERROR_ASSERT);
    return Progress::kDone;
  }

 private:
  /// False if it is going round a loop in which nothing changes, until something else writes memory.
  bool run_thread(const std::vector<Ptx::Instruction>& body) {
    std::vector<uint64_t> at_last_loop;
    while (next_ < body.size()) {
      const size_t number = next_++;
      const Ptx::Instruction& instruction = body[number];
      if ((value_of(instruction.guard) != 0) == instruction.is_negated) continue;
      require(instruction.name != "trap", CUDA_ERROR_LAUNCH_FAILED);
      if (instruction.name == "call") fail_assert(instruction);
      if (instruction.name == "ret" || instruction.name == "call") break;
      if (instruction.name == "bra") {
        next_ = instruction.operands.at(0).number;
        if (next_ <= number && std::exchange(at_last_loop, registers_) == registers_) return false;
      } else if (instruction.name == "st") {
        access(instruction, number, value_of(instruction.operands.at(0)),
               value_of(instruction.operands.at(1)));
      } else {
        registers_[instruction.operands.at(0).index] = result_of(instruction, number);
      }
    }
    return true;
  }

  uint64_t value_of(const Ptx::Operand& operand) const {
    using Kind = Ptx::Operand::Kind;
    return operand.number + (operand.kind == Kind::kRegister ? registers_[operand.index]
                             : operand.kind == Kind::kGlobal ? launch_->globals[operand.index]
                                                             : 0);
  }

  uint64_t result_of(const Ptx::Instruction& instruction, size_t number) {
    const std::string& name = instruction.name;
    const auto raw = [&](size_t i) {
      return i < instruction.operands.size() ? value_of(instruction.operands[i]) : 0;
    };
    if (name == "ld" || name == "atom") return access(instruction, number, raw(1), raw(2));
    const uint64_t a = as_type(raw(1), instruction.size, instruction.is_signed);
    const uint64_t b = as_type(raw(2), instruction.size, instruction.is_signed);
    if (name == "setp") return compare(instruction, a, b) ? 1 : 0;
    const uint64_t result = name == "add"                    ? a + b
                            : name == "sub"                  ? a - b
                            : name == "mul" || name == "mad" ? a * b + raw(3)
                            : name == "shl"                  ? (b < 64 ? a << b : 0)
                            : name == "and"                  ? a & b
                            : name == "or"                   ? a | b
                            : name == "xor"                  ? a ^ b
                            : name == "selp"                 ? (raw(3) != 0 ? a : b)
                                                             : a;
    return as_type(result, instruction.result_size * (instruction.has("wide") ? 2 : 1), false);
  }

  /// Gives what was there.
  uint64_t access(const Ptx::Instruction& instruction, size_t number, Address address, uint64_t value) {
    const bool writes = instruction.name != "ld";
    const size_t size = instruction.size;
    uint64_t old = 0;
    if (instruction.has("param")) {
      require(address + size <= launch_->arguments.size(), CUDA_ERROR_ILLEGAL_ADDRESS);
      std::memcpy(&old, &launch_->arguments[address], size);
      return as_type(old, size, instruction.is_signed);
    }
    if (patch_ && !instruction.has("const")) {
      patch_({number, address, size, instruction.name != "st", writes ? &value : nullptr},
             [&](Address byte) { return reach(byte, CU_MEM_ACCESS_FLAGS_PROT_READ, *context_); });
    }
    require(address % size == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
    std::byte* bytes = reach(
        address, writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ, *context_);
    // The CPU may be writing a flag.
    if (size == sizeof(uint32_t)) {
      old = std::atomic_ref(*reinterpret_cast<uint32_t*>(bytes));
    } else {
      std::memcpy(&old, bytes, size);
    }
    if (instruction.name == "atom") value += old;
    if (writes) std::memcpy(bytes, &value, size);
    return as_type(old, size, instruction.is_signed);
  }

  /// The driver prints a line for each thread, in pieces, and on a thread of its own.
  void fail_assert(const Ptx::Instruction& call) {
    const auto text = [&](size_t i) {
      return reinterpret_cast<const char*>(
          reach(value_of(call.operands.at(i)), CU_MEM_ACCESS_FLAGS_PROT_READ, *context_));
    };
    std::thread([&, condition = text(0), file = text(1), function = text(3)] {
      print("%s", file);
      print(":%u", static_cast<unsigned>(value_of(call.operands[2])));
      print(": %s", function);
      print(": block: [%d,%d,%d], thread: [%d,%d,%d]", static_cast<int>(registers_[2]), 0, 0,
            static_cast<int>(registers_[0]), 0, 0);
      print(" Assertion `%s", condition);
      print("` failed.\n");
    }).join();
    has_failed_assert_ = true;
  }

  std::shared_ptr<const Launch> launch_;
  Context* context_;
  Tool::Patch patch_;
  uint64_t thread_ = 0;
  std::vector<uint64_t> registers_;
  size_t next_ = 0;
  bool has_failed_assert_ = false;
};

}  // namespace

Task kernel_task(std::shared_ptr<const Launch> launch, Context& context, Tool::Node node) {
  Tool::Patch patch;
  if (Tool* tool = g_tool)
    patch = tool->launch_begins(launch->function.module, launch->handle, launch->function.code->name, node);
  return Grid(std::move(launch), context, std::move(patch));
}

}  // namespace memguard::sim
