#include "interpose/frontends/cublas/handlers.h"

#include "interpose/engine/pipeline.h"
#include "interpose/frontends/cublas/operands.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/util/own_memory.h"

namespace memguard::cublas {
namespace {

std::string status_text(Status status) {
  return "status " + std::to_string(status) + " (" + std::string(status_name(status)) + ")";
}

constexpr UpperLibrary kRoutines{kInvalidValue, status_text};
constexpr UpperLibrary kMoves{kMappingError, status_text, "cuBLAS rejected the call with {}."};

// The first cuBLAS call may come before the driver is loaded, and a backend made then would stay without it.
bool driver_is_loaded() { return cuda::g_library.find("cuInit") != nullptr; }

Call call_of(ThreadState& thread, const Arrival& arrival, const Operation& operation,
             const UpperLibrary& terms) {
  return {{thread, arrival.route->name}, *arrival.route->library, operation, &terms};
}

template <class Answer>
std::optional<Answer> ask(const Arrival& arrival, const char* symbol, void* handle) {
  const auto function = reinterpret_cast<Status (*)(void*, Answer*)>(companion(arrival, symbol));
  Answer answer{};
  return function != nullptr && function(handle, &answer) == 0 ? std::optional(answer) : std::nullopt;
}

// In every floating-point format, that is all bits clear but the sign.
bool alpha_is_zero(const Routine& routine) {
  std::array<uint8_t, 16> bytes{};
  const Number type = routine.alpha_type;
  if (type.size() == 0 || !copy_without_fault(bytes.data(), routine.alpha, type.size())) return false;
  for (Size part = 1; part <= type.parts; ++part) bytes[part * type.part - 1] &= 0x7f;
  return bytes == decltype(bytes){};
}

bool is_clear(ThreadState& thread, const Routine& routine) {
  // cuBLAS has its own answer to a null handle.
  return routine.handle == nullptr || std::all_of(kOperands.begin(), kOperands.end(), [&](Operand operand) {
           Use use = use_of(routine, operand);
           use.transfer[other(use.only.value_or(Side::source))].claim =
               Claim::array;  // which has no addresses to look at
           return clear_quickly(*thread.table, thread.ranges, use.transfer, false).clear;
         });
}

bool is_clear(ThreadState& thread, const Move& move) {
  return clear_quickly(*thread.table, thread.ranges, transfer_of(move), false).clear;
}

std::optional<Result> check(ThreadState& thread, const Arrival& arrival, const Routine& routine) {
  const std::optional<PointerMode> mode =
      ask<PointerMode>(arrival, "cublasGetPointerMode_v2", routine.handle);
  const std::optional<void*> stream = ask<void*>(arrival, "cublasGetStream_v2", routine.handle);
  const bool scalars_on_host = mode == PointerMode::host;
  if (!mode || !stream || (scalars_on_host && routine.kind == Routine::Kind::axpy && alpha_is_zero(routine)))
    return std::nullopt;
  std::vector<Use> uses;
  for (const Operand operand : kOperands) {
    if (operand == Operand::alpha && scalars_on_host) continue;
    uses.push_back(use_of(routine, operand));
    uses.back().arguments = operand_text(routine, operand);
  }
  return Pipeline(call_of(thread, arrival, {Work::blas, uses, {address_of(*stream), false}}, kRoutines))
      .before_call();
}

std::optional<Result> check(ThreadState& thread, const Arrival& arrival, const Move& move) {
  const Use use{.transfer = transfer_of(move), .arguments = move_text(move)};
  return Pipeline(call_of(thread, arrival, {Work::library_copy, {&use, 1}, move.stream}, kMoves))
      .before_call();
}

struct Entered {
  ThreadState* thread = nullptr;  // null if memguard is off, or the call comes from within it
  std::optional<Result> refusal;
};

template <class Arguments>
Entered before_call(const Arrival& arrival, const Arguments& arguments) {
  const Scope scope;
  if (!scope) return {};
  ThreadState& thread = scope.thread();
  Entered entered{&thread};
  if (is_clear(thread, arguments)) return entered;
  shielded(*thread.runtime, [&] {
    if (driver_is_loaded()) entered.refusal = check(thread, arrival, arguments);
  });
  return entered;
}

void explain_rejection(ThreadState& thread, const Arrival& arrival, const Move& move, Status status) {
  const Scope scope;
  shielded(*thread.runtime, [&] {
    // With no context, it was the start of the runtime that failed, or its end that had come.
    if (!driver_is_loaded() ||
        (status != kInvalidValue && cuda::Cuda::of(*thread.runtime).questions.current_context() == 0))
      return;
    const Use use{.transfer = transfer_of(move), .arguments = move_text(move)};
    LibraryCopy details{.strides_below_one = std::min(move.from_stride, move.to_stride) <= 0};
    if (details.strides_below_one) {
      details.advice = move.vector
                           ? "give increments above 0: unlike the BLAS routines, this call takes no others"
                           : "give leading dimensions of at least the number of rows";
    }
    Pipeline(
        call_of(thread, arrival, {.work = Work::library_copy, .uses = {&use, 1}, .details = details}, kMoves))
        .after_call(status);
  });
}

}  // namespace

Status guard(const Arrival& arrival, const Routine& routine, FunctionRef<Status()> forward) {
  const auto [thread, refusal] = before_call(arrival, routine);
  if (thread == nullptr) return forward();
  const Status status = refusal ? refusal->status : forward();
  trace_call(*thread, *arrival.route, status, [&] { return "n = " + std::to_string(routine.n); });
  return status;
}

Status guard(const Arrival& arrival, const Move& move, FunctionRef<Status()> forward) {
  const auto [thread, refusal] = before_call(arrival, move);
  if (thread == nullptr) return forward();
  Status status = refusal ? refusal->status : 0;
  if (!refusal) {
    const uint64_t before = driver_transfers(*thread);
    const char* outer = std::exchange(thread->runtime_call, arrival.route->symbol);
    status = forward();
    thread->runtime_call = outer;
    if (status != 0 && driver_transfers(*thread) == before) explain_rejection(*thread, arrival, move, status);
  }
  trace_call(*thread, *arrival.route, status, [&] { return move_text(move); });
  return status;
}

}  // namespace memguard::cublas
