#include "interpose/frontends/cpu_access/machine.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string_view>

#include "interpose/frontends/cpu_access/instruction.h"

#if defined(__x86_64__)

// `hlt` is not allowed in a program, so it raises SIGSEGV, which unlike SIGTRAP a debugger passes on. After
// the landing for returns come four bytes for each form of a repeated string instruction. Unwinders are told
// to stop here, also when they look at the byte before a return address: they would otherwise use a
// neighbour's rules.
extern "C" [[gnu::visibility("hidden")]] const uint8_t memguard_landings[];
asm(R"(
  .pushsection .text
  .globl memguard_landings
  .hidden memguard_landings
  .cfi_startproc
  .cfi_undefined %rip
  .byte 0xf4
memguard_landings:
  .byte 0xf4, 0xf4, 0xf4, 0xf4
  .irp repeat, 0xf3, 0xf2
  .irp width, 0x40, 0x66, 0x48
  .irp opcode, 0xa4, 0xa5, 0xa6, 0xa7, 0xa8, 0xa9, 0xaa, 0xab, 0xac, 0xad, 0xae, 0xaf
  .byte \repeat, \width, \opcode, 0xf4
  .endr
  .endr
  .endr
  .cfi_endproc
  .popsection
)");

namespace memguard::cpu_access {
namespace {

constexpr greg_t kTrapFlag = 0x100;
constexpr Size kCopyLength = 3;

Address get(const ucontext_t& context, int index) { return context.uc_mcontext.gregs[index]; }
void jump(ucontext_t& context, Address to) { context.uc_mcontext.gregs[REG_RIP] = static_cast<greg_t>(to); }
const uint8_t* code_at(Address pc) { return static_cast<const uint8_t*>(pointer_to(pc)); }
Address& word_at(Address address) { return *static_cast<Address*>(pointer_to(address)); }
// The kernel's frame holds only the first word of the C library's type.
SignalMask& mask_of(ucontext_t& context) { return context.uc_sigmask.__val[0]; }

Address copy_of(const Repeat& repeat) {
  const Size form = (repeat.while_unequal ? 3 : 0) + static_cast<Size>(repeat.width);
  return address_of(memguard_landings) + 4 * (1 + form * 12 + repeat.opcode - 0xa4);
}

bool has_shadow_stack() {
  Address pointer = 0;
  asm volatile(".byte 0xf3, 0x48, 0x0f, 0x1e, 0xc8" : "+a"(pointer));  // rdsspq, which is a nop without one
  return pointer != 0;
}

bool is_traced() {
  std::array<char, 512> status{};
  const int file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const ssize_t size = read(file, status.data(), status.size() - 1);
  close(file);
  constexpr std::string_view kKey = "\nTracerPid:\t";
  const char* line = size > 0 ? std::strstr(status.data(), kKey.data()) : nullptr;
  return line != nullptr && line[kKey.size()] != '0';
}

// The trap must be ours alone: not a debugger's, not the program's own stepping, and not one that waits for
// the thread to unblock it.
bool can_step(const ucontext_t& context) {
  sigset_t pending{};
  return (get(context, REG_EFL) & kTrapFlag) == 0 && sigpending(&pending) == 0 &&
         sigismember(&pending, SIGTRAP) == 0 && !is_traced();
}

}  // namespace

Fault fault_of(const siginfo_t& info, const ucontext_t& context) {
  constexpr Address kWrite = 2;
  constexpr Address kFetch = 16;
  Fault fault{address_of(info.si_addr), get(context, REG_RIP), get(context, REG_RSP), Access::read,
              info.si_code == SEGV_MAPERR};
  const Address error = get(context, REG_ERR);  // gVisor leaves it 0
  if ((error & kFetch) != 0 || fault.address - fault.pc < 16) {
    fault.access = Access::none;
  } else if (error != 0 ? (error & kWrite) != 0
                        : looks_like_store(code_at(fault.pc), fault.address - get(context, REG_RDI) < 8)) {
    fault.access = Access::write;
  }
  return fault;
}

Address pc_of(const ucontext_t& context) { return get(context, REG_RIP); }

// Near its start glibc's function has set its result, and still has its arguments in their registers. Its
// paths for shorter sizes count the size down.
Range source_of_memcpy(const Fault& fault, const ucontext_t& context) {
  constexpr Size kPrologue = 192;
  const Size size = get(context, REG_RDX);
  const bool untouched = fault.pc - reinterpret_cast<Address>(&memmove) < kPrologue &&
                         fault.access == Access::read && fault.address == get(context, REG_RSI) &&
                         get(context, REG_RAX) == get(context, REG_RDI) && size >= 32 && size < INT32_MAX;
  return untouched ? Range::of(fault.address, size) : Range{};
}

Detour::Until Detour::choose(const ucontext_t& context, std::span<const Address> frames, bool in_c_library) {
  // A function of the C library that has no frame is memcpy or one of its kin: it calls nothing, and returns.
  if (in_c_library && frames.size() > 1 && word_at(get(context, REG_RSP)) == frames[1] && !has_shadow_stack())
    return Until::function_returns;
  if (repeat_at(code_at(get(context, REG_RIP)))) return Until::end_of_repeat;
  return can_step(context) ? Until::next_instruction : Until::none;
}

void Detour::begin(Until until, ucontext_t& context) {
  constexpr SignalMask kRaisedByInstructions =
      bit_of(SIGSEGV) | bit_of(SIGBUS) | bit_of(SIGFPE) | bit_of(SIGILL) | bit_of(SIGSYS);
  until_ = until;
  start_ = get(context, REG_RIP);
  mask_ = mask_of(context);
  mask_of(context) |= ~kRaisedByInstructions;
  if (until == Until::next_instruction) {
    mask_of(context) &= ~bit_of(SIGTRAP);
    context.uc_mcontext.gregs[REG_EFL] |= kTrapFlag;
  } else if (until == Until::function_returns) {
    return_slot_ = get(context, REG_RSP);
    resume_ = word_at(return_slot_);
    word_at(return_slot_) = address_of(memguard_landings);
  } else if (const std::optional<Repeat> repeat = repeat_at(code_at(start_))) {
    resume_ = start_ + repeat->length;
    jump(context, copy_of(*repeat));
  }
}

bool Detour::has_arrived(int signal, const siginfo_t& info, const ucontext_t& context) const {
  if (!active() || info.si_code <= 0) return false;
  if (until_ == Until::next_instruction) return signal == SIGTRAP;
  const Address pc = get(context, REG_RIP);
  if (until_ == Until::function_returns) return pc == address_of(memguard_landings);
  const std::optional<Repeat> repeat = repeat_at(code_at(start_));
  return repeat && pc == copy_of(*repeat) + kCopyLength;
}

bool Detour::was_left(const ucontext_t& context) const {
  const Address pc = get(context, REG_RIP);
  if (until_ == Until::next_instruction) return (get(context, REG_EFL) & kTrapFlag) == 0;
  if (until_ == Until::function_returns)
    return pc != address_of(memguard_landings) && word_at(return_slot_) != address_of(memguard_landings);
  const std::optional<Repeat> repeat = active() ? repeat_at(code_at(start_)) : std::nullopt;
  return repeat && pc - copy_of(*repeat) > kCopyLength;
}

void Detour::end(ucontext_t& context) {
  const Address pc = get(context, REG_RIP);
  if (active() && !was_left(context)) {
    mask_of(context) = mask_;
    if (until_ == Until::next_instruction) {
      context.uc_mcontext.gregs[REG_EFL] &= ~kTrapFlag;
    } else if (until_ == Until::end_of_repeat) {
      // An unfinished one goes on from its registers.
      jump(context, *code_at(pc) == *memguard_landings ? resume_ : start_);
    } else if (pc == address_of(memguard_landings)) {
      jump(context, resume_);
    } else {
      word_at(return_slot_) = resume_;
    }
  }
  until_ = Until::none;
}

}  // namespace memguard::cpu_access

#else

namespace memguard::cpu_access {

Fault fault_of(const siginfo_t& info, const ucontext_t& context) {
  Fault fault{address_of(info.si_addr), context.uc_mcontext.pc, context.uc_mcontext.sp, Access::read,
              info.si_code == SEGV_MAPERR};
  // The kernel appends tagged records to the registers. One has the syndrome register, which tells a write.
  struct Tagged {
    uint32_t tag;
    uint32_t size;
    uint64_t value;
  } record{};
  constexpr uint32_t kSyndrome = 0x45535201;
  constexpr uint64_t kWrite = 1 << 6;
  const auto& records = context.uc_mcontext.__reserved;
  for (size_t at = 0; at + sizeof record <= sizeof records; at += record.size) {
    std::memcpy(&record, &records[at], sizeof record);
    if (record.tag == kSyndrome && (record.value & kWrite) != 0) fault.access = Access::write;
    if (record.size == 0) break;
  }
  if (fault.address == fault.pc) fault.access = Access::none;
  return fault;
}

Address pc_of(const ucontext_t& context) { return context.uc_mcontext.pc; }

// No access is completed here, so no detour ever begins.
Range source_of_memcpy(const Fault&, const ucontext_t&) { return {}; }
Detour::Until Detour::choose(const ucontext_t&, std::span<const Address>, bool) { return Until::none; }
void Detour::begin(Until, ucontext_t&) {}
bool Detour::has_arrived(int, const siginfo_t&, const ucontext_t&) const { return false; }
bool Detour::was_left(const ucontext_t&) const { return false; }
void Detour::end(ucontext_t&) {}

}  // namespace memguard::cpu_access

#endif
