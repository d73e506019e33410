#include "interpose/frontends/cublas/guard.h"

#include "analysis/explain/transfers.h"
#include "interpose/engine/guard.h"
#include "interpose/engine/rejection.h"
#include "interpose/engine/witness.h"
#include "interpose/frontends/cublas/operands.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/util/own_memory.h"

namespace memguard::cublas {
namespace {

std::string status_text(Status status) {
  return "status " + std::to_string(status) + " (" + std::string(status_name(status)) + ")";
}

bool is_clear(ThreadState& thread, Transfer transfer, Side side) {
  transfer[other(side)].claim = Claim::array;  // which has no addresses to look at
  return clear_quickly(*thread.table, thread.ranges, transfer, false).clear;
}

// The first cuBLAS call may come before the driver is loaded, and a backend made then would stay without it.
cuda::CudaBackend* backend_of(Runtime& runtime) {
  return cuda::g_library.find("cuInit") != nullptr ? &cuda::CudaBackend::of(runtime) : nullptr;
}

// The slow path of one call.
class Inquiry {
 public:
  Inquiry(ThreadState& thread, const Arrival& arrival, cuda::CudaBackend& backend,
          std::optional<Status>& refusal)
      : runtime_(*thread.runtime),
        arrival_(arrival),
        backend_(backend),
        witness_(runtime_.table, backend),
        site_(thread, arrival.route->name),
        refusal_(refusal) {}
  Inquiry(const Inquiry&) = delete;
  Inquiry& operator=(const Inquiry&) = delete;
  ~Inquiry() {
    if (pushed_) backend_.pop_context();
  }

  void judge(const Routine& routine) {
    for (const Operand operand : kOperands) {
      const Use use = use_of(routine, operand);
      const std::optional<Verdict> verdict = missing(use.transfer, use.side);
      if (!verdict || !counts(routine, operand, *verdict)) continue;
      if (refuses(*verdict)) refusal_ = kInvalidValue;
      return report(use.transfer, *verdict, operand_text(routine, operand));
    }
  }

  // Whatever is not refused here is left to the driver's wrappers, which may repair it, and report it once.
  void judge(const Move& move) {
    const Transfer transfer = transfer_of(move);
    for (const Side side : {Side::destination, Side::source}) {
      const std::optional<Verdict> verdict = missing(transfer, side);
      if (!verdict) continue;
      if (!refuses(*verdict)) return;
      refusal_ = kMappingError;
      return report(transfer, *verdict, move_text(move));
    }
  }

 private:
  std::optional<Verdict> missing(const Transfer& transfer, Side side) {
    borrow_context(transfer[side].base);
    return witness_.missing(transfer, side);
  }

  // cuBLAS gives a new thread its context only later, and without one the driver confirms nothing.
  void borrow_context(Address address) {
    if (backend_.current_context() != 0) return;
    Record record;
    {
      const Table::View table = runtime_.table.view();
      const Record* found = table.at(address) != nullptr ? table.at(address) : table.nearest(address);
      if (found == nullptr) return;
      record = *found;
    }
    const Handle context =
        record.live() && record.context != 0 ? record.context : backend_.primary_context(record.device);
    pushed_ = context != 0 && backend_.push_context(context) == 0;
  }

  // Whether the kernel would really touch the missing bytes.
  bool counts(const Routine& routine, Operand operand, const Verdict& verdict) const {
    const std::optional<PointerMode> mode = ask<PointerMode>("cublasGetPointerMode_v2", routine.handle);
    const std::optional<void*> stream = ask<void*>("cublasGetStream_v2", routine.handle);
    if (!mode || !stream) return false;
    if (mode == PointerMode::host &&
        (operand == Operand::alpha || (routine.kind == Routine::Kind::axpy && alpha_is_zero(routine)))) {
      return false;
    }
    // A captured kernel runs later. By then a hole may be mapped, and the graph may own an address that is
    // free.
    const bool lasting = verdict.rule == Rule::out_of_bounds && verdict.cause != Cause::nowhere;
    return lasting || !backend_.is_capturing({address_of(*stream), false});
  }

  template <class Answer>
  std::optional<Answer> ask(const char* symbol, void* handle) const {
    const auto function = reinterpret_cast<Status (*)(void*, Answer*)>(companion(arrival_, symbol));
    Answer answer{};
    return function != nullptr && function(handle, &answer) == 0 ? std::optional(answer) : std::nullopt;
  }

  // In every floating-point format, that is all bits clear but the sign.
  static bool alpha_is_zero(const Routine& routine) {
    std::array<uint8_t, 16> bytes{};
    const Number type = routine.alpha_type;
    if (type.size() == 0 || !copy_without_fault(bytes.data(), routine.alpha, type.size())) return false;
    for (Size part = 1; part <= type.parts; ++part) bytes[part * type.part - 1] &= 0x7f;
    return bytes == decltype(bytes){};
  }

  bool refuses(const Verdict& verdict) {
    return runtime_.reporter.action_for(verdict.rule, site_) == Action::refuse;
  }

  void report(const Transfer& transfer, const Verdict& verdict, const std::string& arguments) {
    const Outcome outcome = refusal_ ? Outcome::refused : Outcome::reported;
    runtime_.reporter.report(verdict.rule, outcome, site_, [&](Finding& finding) {
      const Places places = witness_.places(transfer);
      finding.result = refusal_;
      finding.say(arguments);
      explain_transfer(finding, runtime_.table.view(), transfer, places, verdict);
      finding.conclude(refusal_ ? "Refused with " + status_text(*refusal_) + "; nothing was changed."
                                : "Forwarded unchanged.");
    });
  }

  Runtime& runtime_;
  const Arrival& arrival_;
  cuda::CudaBackend& backend_;
  Witness witness_;
  CallSite site_;
  std::optional<Status>& refusal_;  // set as soon as it is known, in case logging fails
  bool pushed_ = false;
};

bool is_clear(ThreadState& thread, const Routine& routine) {
  // cuBLAS has its own answer to a null handle.
  return routine.handle == nullptr || std::all_of(kOperands.begin(), kOperands.end(), [&](Operand operand) {
           const Use use = use_of(routine, operand);
           return is_clear(thread, use.transfer, use.side);
         });
}

bool is_clear(ThreadState& thread, const Move& move) {
  return clear_quickly(*thread.table, thread.ranges, transfer_of(move), false).clear;
}

struct Judgement {
  ThreadState* thread = nullptr;  // null if memguard is off, or the call comes from within it
  std::optional<Status> refusal;
};

template <class Call>
Judgement judge(const Arrival& arrival, const Call& call) {
  const Scope scope;
  if (!scope) return {};
  ThreadState& thread = scope.thread();
  Judgement judgement{&thread};
  if (is_clear(thread, call)) return judgement;
  shielded(*thread.runtime, [&] {
    if (cuda::CudaBackend* backend = backend_of(*thread.runtime))
      Inquiry(thread, arrival, *backend, judgement.refusal).judge(call);
  });
  return judgement;
}

void explain_rejection(ThreadState& thread, const Arrival& arrival, const Move& move, Status status) {
  const Scope scope;
  shielded(*thread.runtime, [&] {
    cuda::CudaBackend* backend = backend_of(*thread.runtime);
    // With no context, it was the start of the runtime that failed, or its end that had come.
    if (backend == nullptr || (status != kInvalidValue && backend->current_context() == 0)) return;
    Rejection rejection{transfer_of(move), status,
                        "cuBLAS rejected the call with " + status_text(status) + '.', move_text(move)};
    if (std::min(move.from_stride, move.to_stride) <= 0) {
      rejection.verdict = {Rule::bad_pitch, Cause::unexplained};
      rejection.advice = move.vector
                             ? "give increments above 0: unlike the BLAS routines, this call takes no others"
                             : "give leading dimensions of at least the number of rows";
    }
    CallSite site(thread, arrival.route->name);
    report_rejection(site, *backend, rejection);
  });
}

template <class Describe>
void trace(ThreadState& thread, const Arrival& arrival, Status status, const Describe& describe) {
  if (thread.tracing)
    shielded(*thread.runtime, [&] { trace_call(thread, *arrival.route, describe(), status); });
}

}  // namespace

Status guard(const Arrival& arrival, const Routine& routine, FunctionRef<Status()> forward) {
  const Judgement judgement = judge(arrival, routine);
  if (judgement.thread == nullptr) return forward();
  const Status status = judgement.refusal ? *judgement.refusal : forward();
  trace(*judgement.thread, arrival, status, [&] { return "n = " + std::to_string(routine.n); });
  return status;
}

Status guard(const Arrival& arrival, const Move& move, FunctionRef<Status()> forward) {
  const Judgement judgement = judge(arrival, move);
  if (judgement.thread == nullptr) return forward();
  ThreadState& thread = *judgement.thread;
  Status status = judgement.refusal.value_or(0);
  if (!judgement.refusal) {
    const uint64_t before = driver_transfers(thread);
    const char* outer = std::exchange(thread.runtime_call, arrival.route->symbol);
    status = forward();
    thread.runtime_call = outer;
    if (status != 0 && driver_transfers(thread) == before) explain_rejection(thread, arrival, move, status);
  }
  trace(thread, arrival, status, [&] { return move_text(move); });
  return status;
}

}  // namespace memguard::cublas
