#include "interpose/frontends/libraries/operands.h"

#include <utility>

#include "interpose/frontends/cuda/driver.h"
#include "interpose/frontends/hip/library.h"

namespace memguard::libraries {
namespace {

struct Step {
  Size count;
  Size pitch;
};

Size span_of(Size width, Step step) { return (Checked(step.count - 1) * step.pitch + width).saturated(); }

// An operand is one side of a transfer, and the other side is the same. A kernel takes any address that the
// GPU can reach, which on some machines is all of the host's memory.
struct Layout {
  Transfer transfer;
  bool exact = true;  // otherwise it is the whole span, gaps included
};

Layout layout_of(const Strided& bytes) {
  const auto stride = static_cast<Size>(bytes.stride);
  Step inner{bytes.rows, bytes.pitch};
  Step outer{bytes.slices, bytes.stride < 0 ? -stride : stride};
  const Address base = bytes.base - (bytes.stride < 0 ? std::min(bytes.base, span_of(0, outer)) : 0);
  if (outer.count > 1 && outer.pitch < inner.pitch) std::swap(inner, outer);
  Size width = bytes.width;
  for (int round = 0; round < 2 && (inner.count == 1 || inner.pitch <= width); ++round) {
    width = span_of(width, inner);
    inner = std::exchange(outer, {1, 0});
  }
  const auto layout = [&](Extent extent, Size slice_rows, bool exact) {
    const Endpoint at{base, Claim::unified, extent.linear() ? 0 : inner.pitch, slice_rows};
    return Layout{{at, at, extent}, exact};
  };
  if (outer.count == 1) return layout({width, inner.count}, 0, true);
  if (outer.pitch % inner.pitch != 0) return layout({span_of(span_of(width, inner), outer)}, 0, false);
  const Size slice_rows = outer.pitch / inner.pitch;
  if (slice_rows > inner.count) return layout({width, inner.count, outer.count}, slice_rows, true);
  return layout({width, span_of(inner.count, {outer.count, slice_rows})}, 0, true);
}

Strided slice_of(Strided bytes, Size index) {
  bytes.base += index * static_cast<Size>(bytes.stride);
  bytes.slices = 1;
  return bytes;
}

// PyTorch's expandable segments put a large tensor on many mappings.
bool lies_on_mappings(const Table& table, Range span, Side side) {
  const uint32_t wanted = flag::kMapping | flag::right(access_of(side));
  for (Address at = span.begin; at < span.end;) {
    const Table::Entry entry = table.sight(at).entry;
    if ((entry.flags & wanted) != wanted) return false;
    if (at == span.begin && (entry.flags & flag::kPool) != 0 && !table.blocks_clear(span)) return false;
    at = entry.range.end;
  }
  return true;
}

bool is_clear(ThreadState& thread, const Strided& bytes, Side side) {
  Transfer transfer = layout_of(bytes).transfer;
  transfer[other(side)].claim = Claim::array;  // which has no addresses to look at
  if (clear_quickly(*thread.table, thread.ranges, transfer, false).clear) return true;
  const Bounds bounds = bounds_of(transfer[side], transfer.extent);
  return !bounds.end.overflowed() &&
         lies_on_mappings(*thread.table, {bounds.first.saturated(), bounds.end.saturated()}, side);
}

// The parts that are each judged by themselves.
std::vector<Strided> parts_of(ThreadState& thread, const Operand& operand) {
  constexpr Size kMostParts = 4096;
  const Strided& bytes = operand.bytes;
  // A stride may be the distance between two allocations, and mappings may have holes in an irregular batch.
  const bool far_pair =
      bytes.slices == 2 && static_cast<Size>(bytes.stride) > std::max(bytes.width, bytes.rows * bytes.pitch);
  if (far_pair && is_clear(thread, slice_of(bytes, 0), operand.side) &&
      is_clear(thread, slice_of(bytes, 1), operand.side))
    return {};
  if (layout_of(bytes).exact || thread.table->view().reservation_at(bytes.base) == nullptr) return {bytes};
  std::vector<Strided> parts;
  for (Size i = 0; i < std::min(bytes.slices - 1, kMostParts); ++i) parts.push_back(slice_of(bytes, i));
  parts.push_back(slice_of(bytes, bytes.slices - 1));
  return parts;
}

}  // namespace

bool cuda_is_loaded() { return cuda::g_library.find("cuInit") != nullptr; }

Backend& cuda_backend(Runtime& runtime) { return cuda::g_library.backend(runtime); }
Backend& hip_backend(Runtime& runtime) { return hip::library.backend(runtime); }

LastErrorKeeper::LastErrorKeeper(const Invocation& invocation) : needed_(invocation.target.is_amds) {
  if (needed_) hip::set_aside_last_error();
}

LastErrorKeeper::~LastErrorKeeper() {
  if (needed_) hip::put_back_last_error();
}

void add_to(Submission& work, const Operand& operand) {
  const Strided& bytes = operand.touched;
  if (bytes.empty()) return;
  if (const Layout layout = layout_of(bytes); layout.exact) {
    work.accesses().add(layout.transfer, operand.side);
    return;
  }
  // Other work may use the gaps of an irregular batch.
  for (const Size slice : {Size{0}, bytes.slices - 1})
    work.accesses().add(layout_of(slice_of(bytes, slice)).transfer, operand.side);
}

std::optional<Result> LibraryCall::check(ThreadState& thread) {
  if (!call_.target.is_amds && !cuda_is_loaded()) return std::nullopt;
  std::vector<Use> uses;
  for (const Operand& operand : operands()) {
    if (is_clear(thread, operand.bytes, operand.side) || may_go_unused(thread, operand)) continue;
    for (const Strided& part : parts_of(thread, operand))
      uses.push_back(
          {.transfer = layout_of(part).transfer, .only = operand.side, .arguments = text(operand)});
  }
  if (uses.empty()) return std::nullopt;
  return Pipeline({{thread, call_.route.name}, *call_.route.library, {Work::blas, uses, stream_}, &terms_})
      .before_call();
}

Status LibraryCall::queue(ThreadState& thread) {
  Submission work(thread, call_.route, &terms_);
  const auto describe = [&] {
    work.add_library_call();
    for (const Operand& operand : operands()) add_to(work, operand);
    if (waits_) work.add_effects(Submission::kReturnsWhenDone);
  };
  return work.run(stream_, describe, [&] { return forward_known(thread, call_); });
}

void LibraryCall::remember(ThreadState& thread, uint64_t digest, std::array<Scalar, 2> on_host,
                           FunctionRef<uint8_t(size_t)> word_of) const {
  if (!thread.follows_work || count_ + on_host.size() > CallShape::kMostParts) return;
  CallShape shape;
  auto* part = shape.parts.begin();
  for (const Operand& operand : operands()) {
    const Size size = operand.dense_size();
    const uint8_t word = word_of(operand.number);
    if (word == CallShape::kFixed) shape.fixed = operand.bytes.base;
    if (size == 0 || size > UINT32_MAX ||
        (word != CallShape::kFixed && operand.bytes.base != call_.words[word]))
      return;
    *part++ = {static_cast<uint32_t>(size), word, operand.side == Side::destination};
  }
  for (const Scalar& scalar : on_host) {
    if (scalar.size % sizeof(uint16_t) != 0) return;
    *part++ = {static_cast<uint32_t>(scalar.size), scalar.word, false, scalar.size != 0};
  }
  shape.scalars = digest_of_scalars(*thread.table, call_, shape);
  if (shape.scalars != 0) shielded(*thread.runtime, [&] { thread.call_shapes.put(digest, shape); });
}

std::optional<Status> LibraryCall::run_if_dense(ThreadState& thread) {
  if (waits_ || may_be_deferred_ || !thread.follows_work) return std::nullopt;
  std::array<DenseOperand, kMostOperands> dense;
  for (size_t i = 0; i < count_; ++i) {
    dense[i] = {operands_[i].bytes.base, operands_[i].dense_size(), operands_[i].side == Side::destination};
    if (dense[i].size == 0) return std::nullopt;
  }
  return run_if_usual(thread, call_, stream_.handle, std::span(dense).first(count_));
}

Status LibraryCall::run() {
  if (const Scope scope; scope) {
    ThreadState& thread = scope.thread();
    // cuBLAS calls cuBLASLt, and NCCL its own exports. The program's call is the one to judge.
    if (!thread.in_library && thread.runtime->options.level >= least_level_ && read(thread)) {
      if (const std::optional<Status> status = run_if_dense(thread)) return *status;
      const LastErrorKeeper keeper(call_);
      std::optional<Result> refusal;
      const auto clear = [&](const Operand& operand) {
        return is_clear(thread, operand.bytes, operand.side);
      };
      if (!std::all_of(operands().begin(), operands().end(), clear))
        shielded(*thread.runtime, [&] { refusal = check(thread); });
      const Status status = refusal ? refusal->status : queue(thread);
      trace_call(thread, call_.route, status,
                 [&] { return count_ != 0 ? text(operands_[0]) : "no operands"; });
      return status;
    }
  }
  return call_.forward();
}

}  // namespace memguard::libraries
