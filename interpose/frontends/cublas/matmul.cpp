// cublasLtMatmul, whose shapes are in descriptors. A program may build one in place or copy it, so only its
// bytes tell that it is a familiar one.
#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "interpose/frontends/cublas/scalars.h"
#include "interpose/frontends/cublas/shapes.h"
#include "interpose/frontends/libraries/operands.h"

namespace memguard::cublas {
namespace {

using libraries::Operand;
using libraries::Strided;

enum Companion : size_t { kGetMatmulAttribute, kGetLayoutAttribute, kGetVersion };
// An operand's number is that of its parameter. A matrix is followed by its layout.
enum Word : size_t { kDescription = 1, kAlpha, kA, kB = 5, kBeta = 7, kC, kD = 10, kStream = 15, kBias };

struct Layout {
  DataType type = DataType::unknown;
  Order order = Order::columns;
  BatchMode mode = BatchMode::strided;
  int32_t batch = 1;
  uint64_t rows = 0;
  uint64_t columns = 0;
  int64_t ld = 0;
  int64_t stride = 0;
  int64_t plane_offset = 0;

  // Empty if they cannot be told, or if cuBLASLt will reject the layout.
  Strided bytes_at(Address base) const {
    if (batch < 1 || plane_offset != 0 || mode > BatchMode::pointers || order > Order::tiles_of_32_rows)
      return {};
    if (mode == BatchMode::pointers) return {base, times(batch, sizeof(void*))};
    Size run = order == Order::rows ? columns : rows;
    Size runs = order == Order::rows ? rows : columns;
    if (order > Order::rows) {  // of tiles, the whole ones count
      constexpr Size kTileColumns = 32;
      const Size tile_rows = order == Order::tiles_of_1_row ? 1 : order == Order::tiles_of_8_rows ? 8 : 32;
      run = times(rows - rows % tile_rows, kTileColumns);
      runs = columns / kTileColumns;
    }
    const Size size = number_of(type).size();
    int64_t step = 0;
    if (ld < 0 || static_cast<Size>(ld) < run || __builtin_mul_overflow(stride, size, &step)) return {};
    return {base, times(run, size), runs, times(ld, size), static_cast<Size>(batch), step};
  }
};

// Stands for all five descriptors. 0 in a release whose sizes are not known, or if one may end with its page:
// an older header makes them smaller.
uint64_t digest_of_descriptors(const libraries::Invocation& call) {
  constexpr Size kSmallestPage = 4 * kKiB;
  void* version = call.target.companions[kGetVersion].load(std::memory_order_relaxed);
  if (version == nullptr || !has_known_descriptors(reinterpret_cast<size_t (*)()>(version)())) return 0;
  uint64_t digest = address_of(version);
  for (const size_t word :
       {size_t{kDescription}, size_t{kA + 1}, size_t{kB + 1}, size_t{kC + 1}, size_t{kD + 1}}) {
    const Address descriptor = call.words[word];
    const Size size = word == kDescription ? kDescriptionBytes : kLayoutBytes;
    if (descriptor == 0 || descriptor % kSmallestPage + size > kSmallestPage) return 0;
    std::array<uint64_t, 2> pair;
    for (Size at = 0; at < size; at += sizeof pair) {
      std::memcpy(&pair, pointer_to(descriptor + at), sizeof pair);
      digest = mixed(digest + pair[0], pair[1]);
    }
  }
  return digest;
}

std::optional<Status> run_if_familiar(const libraries::Invocation& call, uint64_t& digest) {
  const Scope scope;
  if (!scope || scope.thread().in_library || !scope.thread().follows_work || call.words[0] == 0)
    return std::nullopt;
  digest = digest_of_descriptors(call);
  const CallShape* shape = digest != 0 ? scope.thread().call_shapes.find(digest) : nullptr;
  return shape != nullptr ? run_if_usual(scope.thread(), call, call.words[kStream], *shape) : std::nullopt;
}

class Matmul final : public libraries::LibraryCall {
 public:
  Matmul(const libraries::Invocation& invocation, uint64_t digest)
      : LibraryCall(invocation, kRoutineTerms, Level::standard), digest_(digest) {}

 private:
  template <class Attribute, class T>
  bool get(size_t word, Attribute attribute, T& value) const {
    size_t written = 0;
    return call_.words[word] != 0 &&
           call_.ask(word == kDescription ? kGetMatmulAttribute : kGetLayoutAttribute, call_.words[word],
                     attribute, &value, sizeof value, &written);
  }

  Layout layout_of(size_t matrix) const {
    using enum LayoutAttribute;
    const size_t word = matrix + 1;
    Layout layout;
    if (!get(word, type, layout.type) || !get(word, order, layout.order) || !get(word, rows, layout.rows) ||
        !get(word, columns, layout.columns) || !get(word, ld, layout.ld) || !get(word, batch, layout.batch) ||
        (layout.batch > 1 && !get(word, stride, layout.stride)) ||
        (number_of(layout.type).parts > 1 && !get(word, plane_offset, layout.plane_offset)))
      return {};
    get(word, batch_mode, layout.mode);  // from cuBLAS 12.9 on
    return layout;
  }

  void add_matrix(size_t matrix, const Layout& layout) {
    const bool written = matrix == kD && layout.mode == BatchMode::strided;
    add({matrix, written ? Side::destination : Side::source, layout.bytes_at(call_.words[matrix])});
  }

  Size bias_element(const Layout& d) const {
    DataType type = DataType::unknown;
    get(kDescription, MatmulAttribute::bias_type, type);
    if (type != DataType::unknown) return number_of(type).size();
    // Unless its type is set, it has that of D. But narrow inputs take FP16 or BF16, and integers alpha's.
    if (!get(kA + 1, LayoutAttribute::type, type)) return 0;
    if (is_narrow_float(type)) return number_of(DataType::r16).size();
    return (d.type == DataType::r8i ? scale_ : number_of(d.type)).size();
  }

  void add_bias(const Layout& d) {
    uint32_t epilogue = 0;
    Address bias = 0;
    int64_t stride = 0;
    if (!get(kDescription, MatmulAttribute::epilogue, epilogue) || (epilogue & kEpilogueAddsBias) == 0 ||
        d.order != Order::columns || d.mode != BatchMode::strided ||
        !get(kDescription, MatmulAttribute::bias, bias) || bias == 0)
      return;
    if (d.batch > 1) get(kDescription, MatmulAttribute::bias_stride, stride);
    const Size size = bias_element(d);
    add({kBias,
         Side::source,
         {.base = bias,
          .width = times(d.rows, size),
          .slices = static_cast<Size>(d.batch),
          .stride = static_cast<int64_t>(static_cast<Size>(stride) * size)}});
  }

  bool read(ThreadState& thread) override {
    DataType scale = DataType::unknown;
    if (call_.words[0] == 0 || !get(kDescription, MatmulAttribute::pointer_mode, mode_) ||
        mode_ > PointerMode::vector_and_host || !get(kDescription, MatmulAttribute::scale_type, scale))
      return false;
    int fill = kBothTriangles;
    get(kDescription, MatmulAttribute::fill_mode, fill);
    if (fill != kBothTriangles) return false;
    stream_ = {call_.words[kStream], false};
    scale_ = number_of(scale);
    const Layout d = layout_of(kD);
    if (d.rows == 0 || d.columns == 0 || d.batch < 1) return false;
    const auto is_zero = [&](size_t scalar) {
      return host_value(*thread.table, call_.words[scalar], scale_) == Value::zero;
    };
    const bool beta_on_host = mode_ == PointerMode::host || mode_ == PointerMode::vector_and_host;

    add_matrix(kD, d);
    if (mode_ != PointerMode::host || !is_zero(kAlpha)) {
      for (const size_t matrix : {kA, kB}) add_matrix(matrix, layout_of(matrix));
    }
    if (mode_ != PointerMode::vector_and_zero && !(beta_on_host && is_zero(kBeta)))
      add_matrix(kC, call_.words[kC + 1] == call_.words[kD + 1] ? d : layout_of(kC));
    const Size scalar_bytes = times(mode_ == PointerMode::device ? 1 : d.rows, scale_.size());
    if (mode_ != PointerMode::host) add({kAlpha, Side::source, {call_.words[kAlpha], scalar_bytes}});
    if (mode_ == PointerMode::device || mode_ == PointerMode::vectors)
      add({kBeta, Side::source, {call_.words[kBeta], scalar_bytes}});
    add_bias(d);
    if (mode_ == PointerMode::host && digest_ != 0) {
      remember(thread, digest_, {{{kAlpha, scale_.size()}, {kBeta, scale_.size()}}}, [](size_t number) {
        return number == kBias ? CallShape::kFixed : static_cast<uint8_t>(number);
      });
    }
    return true;
  }

  bool may_go_unused(ThreadState& thread, const Operand& operand) const override {
    if (mode_ == PointerMode::host || (operand.number != kA && operand.number != kB && operand.number != kC))
      return false;
    const Address scalar = call_.words[operand.number == kC ? kBeta : kAlpha];
    return operand.bytes.base == 0 || (mode_ == PointerMode::device &&
                                       device_value(*thread.runtime, scalar, scale_, stream_) == Value::zero);
  }

  std::string text(const Operand& operand) const override {
    const size_t word = operand.number;
    if (word == kAlpha || word == kBeta || word == kBias) {
      return fmt::format("{} has {}, and is read by the GPU.",
                         word == kAlpha  ? "alpha"
                         : word == kBeta ? "beta"
                                         : "The bias",
                         size_text(operand.bytes.width));
    }
    const char name = word == kA ? 'A' : word == kB ? 'B' : word == kC ? 'C' : 'D';
    const Layout layout = layout_of(word);
    if (layout.mode == BatchMode::pointers)
      return fmt::format("{} is an array of {}.", name, count_text(layout.batch, "pointer"));
    return fmt::format(
        "{} is a {} x {} {}matrix of {} elements, with ld = {}{}, and is {}.", name, layout.rows,
        layout.columns,
        layout.order == Order::columns ? ""
        : layout.order == Order::rows  ? "row-major "
                                       : "tiled ",
        size_text(number_of(layout.type).size()), layout.ld,
        layout.batch == 1 ? "" : fmt::format(", {} times with a stride of {}", layout.batch, layout.stride),
        word == kD ? "written" : "read");
  }

  uint64_t digest_;
  PointerMode mode_ = PointerMode::host;
  Number scale_;
};

}  // namespace

Status guard_matmul(const libraries::Invocation& invocation) {
  uint64_t digest = 0;
  const std::optional<Status> status = run_if_familiar(invocation, digest);
  return status ? *status : Matmul(invocation, digest).run();
}

}  // namespace memguard::cublas
