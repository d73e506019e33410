// The Set and Get calls. cuBLAS hands them to the driver as copies, whose own wrappers can repair them.
#include <utility>

#include "interpose/frontends/cublas/scalars.h"
#include "interpose/frontends/cublas/shapes.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/libraries/operands.h"

namespace memguard::cublas {
namespace {

constexpr UpperLibrary kTerms{kMappingError, status_text, "cuBLAS rejected the call with {}."};

struct Arguments {
  const Move& move;
  int64_t rows;
  int64_t columns;
  int64_t element;
  Address from;
  int64_t from_stride;
  Address to;
  int64_t to_stride;
  Stream stream;
};

Arguments arguments_of(const libraries::Invocation& call) {
  const auto& move = static_cast<const Move&>(call.signature);
  const uint64_t* word = call.words.data();
  const auto index = [&] {
    const auto whole = static_cast<int64_t>(*word++);
    return is_wide(call.variant) ? whole : static_cast<int32_t>(whole);
  };
  const auto pointer = [&] { return *word++; };
  return {move,
          move.vector ? 1 : index(),
          index(),
          index(),
          pointer(),
          index(),
          pointer(),
          index(),
          move.queued ? Stream{pointer(), false} : Stream{}};
}

// Empty if the call has nothing to do, or has arguments that cuBLAS does not accept.
Transfer transfer_of(const Arguments& call) {
  if (std::min({call.rows, call.columns, call.element, call.from_stride, call.to_stride}) <= 0) return {};
  // A column lies in one piece, so it is a row of the copy.
  const Extent extent{times(call.rows, call.element), static_cast<Size>(call.columns)};
  const bool dense = call.columns == 1 || (call.from_stride == call.rows && call.to_stride == call.rows);
  const auto end = [&](Address base, int64_t stride, bool on_device) {
    return Endpoint{base, on_device ? Claim::device : Claim::host, dense ? 0 : times(stride, call.element)};
  };
  return {end(call.to, call.to_stride, call.move.upload), end(call.from, call.from_stride, !call.move.upload),
          dense ? Extent{extent.bytes()} : extent};
}

std::string text_of(const Arguments& call) {
  const auto is = [](const char* name, int64_t value) { return name + (" = " + std::to_string(value)); };
  const std::string element = ", " + is("elemSize", call.element) + ", ";
  return call.move.vector
             ? "The vector has " + is("n", call.columns) + element + is("incx", call.from_stride) + " and " +
                   is("incy", call.to_stride) + '.'
             : "The matrix has " + is("rows", call.rows) + ", " + is("cols", call.columns) + element +
                   is("lda", call.from_stride) + " and " + is("ldb", call.to_stride) + '.';
}

std::optional<Result> check(ThreadState& thread, const Route& route, const Arguments& call) {
  std::optional<Result> refusal;
  if (clear_quickly(*thread.table, thread.ranges, transfer_of(call), false).clear) return refusal;
  shielded(*thread.runtime, [&] {
    if (!libraries::cuda_is_loaded()) return;
    const Use use{.transfer = transfer_of(call), .arguments = text_of(call)};
    refusal =
        Pipeline(
            {{thread, route.name}, cuda::g_library, {Work::library_copy, {&use, 1}, call.stream}, &kTerms})
            .before_call();
  });
  return refusal;
}

void explain_rejection(ThreadState& thread, const Route& route, const Arguments& call, Status status) {
  const Scope scope;
  shielded(*thread.runtime, [&] {
    // With no context, it was the start of the runtime that failed, or its end that had come.
    if (!libraries::cuda_is_loaded() ||
        (status != kInvalidValue && cuda::Cuda::of(*thread.runtime).questions.current_context() == 0))
      return;
    const Use use{.transfer = transfer_of(call), .arguments = text_of(call)};
    LibraryCopy details{.strides_below_one = std::min(call.from_stride, call.to_stride) <= 0};
    if (details.strides_below_one) {
      details.advice = call.move.vector
                           ? "give increments above 0: unlike the BLAS routines, this call takes no others"
                           : "give leading dimensions of at least the number of rows";
    }
    Pipeline({{thread, route.name},
              cuda::g_library,
              {.work = Work::library_copy, .uses = {&use, 1}, .details = details},
              &kTerms})
        .after_call(status);
  });
}

}  // namespace

Status guard_move(const libraries::Invocation& invocation) {
  const Route& route = invocation.route;
  const Arguments call = arguments_of(invocation);
  ThreadState* thread = nullptr;
  std::optional<Result> refusal;
  if (const Scope scope; scope) {
    thread = &scope.thread();
    refusal = check(*thread, route, call);
  }
  if (thread == nullptr) return invocation.forward();
  Status status = refusal ? refusal->status : 0;
  if (!refusal) {
    const uint64_t before = driver_transfers(*thread);
    const char* outer = std::exchange(thread->runtime_call, route.symbol);
    status = invocation.forward();
    thread->runtime_call = outer;
    if (status != 0 && driver_transfers(*thread) == before) explain_rejection(*thread, route, call, status);
  }
  trace_call(*thread, route, status, [&] { return text_of(call); });
  return status;
}

}  // namespace memguard::cublas
