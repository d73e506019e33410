// Reads a BLAS routine's arguments by its row in the table. What counts as touched follows the reference
// BLAS.
#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "interpose/frontends/cublas/scalars.h"
#include "interpose/frontends/cublas/shapes.h"
#include "interpose/frontends/libraries/operands.h"

namespace memguard::cublas {
namespace {

using libraries::Operand;
using libraries::Strided;

enum RoutineCompanion : size_t { kGetPointerMode, kGetStream };

// The elements (i, j) of a matrix with j - above <= i <= j + below. Negative widths leave the diagonal out.
struct Band {
  int64_t rows;
  int64_t columns;
  int64_t below;
  int64_t above;
};

// Stands for the routine, and for all its arguments but the pointers.
uint64_t digest_of_sizes(const libraries::Invocation& call) {
  const auto& routine = static_cast<const Routine&>(call.signature);
  uint64_t digest = address_of(&call.route);
  for (uint32_t left = routine.size_words; left != 0; left &= left - 1) {
    const int i = std::countr_zero(left);
    const bool whole = is_wide(call.variant) || (routine.stride_words >> i & 1) != 0;
    digest = mixed(digest, whole ? call.words[i] : static_cast<uint32_t>(call.words[i]));
  }
  return digest;
}

std::optional<Status> run_if_familiar(const libraries::Invocation& call) {
  const Scope scope;
  if (!scope || scope.thread().in_library || !scope.thread().follows_work) return std::nullopt;
  const CallShape* shape = scope.thread().call_shapes.find(digest_of_sizes(call));
  const uint64_t handle = call.words[0];
  PointerMode mode = PointerMode::host;
  Handle stream = 0;
  if (shape == nullptr || handle == 0 || !call.ask(kGetPointerMode, handle, &mode) ||
      mode != PointerMode::host || !call.ask(kGetStream, handle, &stream))
    return std::nullopt;
  return run_if_usual(scope.thread(), call, stream, *shape);
}

class RoutineCall final : public libraries::LibraryCall {
 public:
  RoutineCall(const libraries::Invocation& invocation, const Routine& routine)
      : LibraryCall(invocation, kRoutineTerms, routine.at_every_level ? Level::copies : Level::standard),
        routine_(routine) {}

 private:
  struct Argument {
    Address base = 0;
    int64_t step = 0;  // the increment or the leading dimension
    int64_t stride = 0;
    DataType type = DataType::unknown;
    Number element;
  };

  int64_t field(Field which) const { return fields_[static_cast<size_t>(which)]; }
  bool is_pointers(size_t i) const { return routine_.elements[i] == Element::pointer; }
  Field rows_field(const Shape& shape) const {
    return field(shape.swapped_by) != 0 ? shape.columns : shape.rows;
  }
  int64_t rows(const Shape& shape) const { return field(rows_field(shape)); }
  int64_t columns(const Shape& shape) const {
    if (shape.form != Form::general && shape.form != Form::band) return rows(shape);
    return field(field(shape.swapped_by) != 0 ? shape.rows : shape.columns);
  }

  void decode() {
    using Kind = Parameter::Kind;
    const bool wide = is_wide(call_.variant);
    for (Argument& argument : arguments_) argument.type = type_of(call_.variant);
    bool has_compute = false;
    for (size_t i = 1; i < routine_.words; ++i) {
      const auto [kind, which] = routine_.parameters[i];
      const auto whole = static_cast<int64_t>(call_.words[i]);
      const auto half = static_cast<int32_t>(whole);
      if (kind == Kind::field) fields_[which] = wide && Field{which} < Field::transa ? whole : half;
      if (kind == Kind::pointer) arguments_[which].base = call_.words[i];
      if (kind == Kind::step) arguments_[which].step = wide ? whole : half;
      if (kind == Kind::stride) arguments_[which].stride = whole;
      if (kind == Kind::type || kind == Kind::shared_type) arguments_[which].type = DataType{half};
      if (kind == Kind::shared_type) arguments_[which - 1].type = DataType{half};
      has_compute = has_compute || (kind == Kind::field && Field{which} == Field::compute);
    }
    for (size_t i = 0; i < routine_.operands; ++i) {
      Argument& argument = arguments_[i];
      argument.element = element_of(routine_.elements[i], argument.type, wide);
      if (!has_compute || routine_.shapes[i].form != Form::scalar) continue;
      argument.element = number_of(scalar_type_of(static_cast<int>(field(Field::compute))));
      argument.element.parts = number_of(arguments_[0].type).parts;
    }
  }

  // cuBLAS rejects the others by itself.
  bool is_valid() const {
    const auto within = [&](Field which, int64_t most) { return field(which) >= 0 && field(which) <= most; };
    if (std::min({field(Field::m), field(Field::n), field(Field::k), field(Field::batch)}) < 0 ||
        !within(Field::kl, INT32_MAX) || !within(Field::ku, INT32_MAX) ||
        !within(Field::transa, kLastTranspose) || !within(Field::transb, kLastTranspose) ||
        !within(Field::side, kRightSide) || !within(Field::uplo, kUpper) ||
        !within(Field::diag, kUnitDiagonal))
      return false;
    for (size_t i = 0; i < routine_.operands; ++i) {
      const Shape& shape = routine_.shapes[i];
      const bool full = shape.form == Form::general || shape.form == Form::triangle;
      const bool banded = shape.form == Form::band || shape.form == Form::half_band;
      if (full && arguments_[i].step < std::max<int64_t>(rows(shape), 1)) return false;
      if (banded && arguments_[i].step <= field(Field::kl) + field(Field::ku)) return false;
    }
    return true;
  }

  bool is_used(size_t i, Value alpha, Value beta) const {
    const bool adds_nothing = alpha == Value::zero || field(Field::k) == 0;
    if (i == routine_.alpha) return field(Field::k) != 0;
    if (i == routine_.beta) return true;
    switch (routine_.shapes[i].role) {
      case Role::input:
        return !adds_nothing;
      case Role::input_of_beta:
        return beta != Value::zero;
      case Role::sum:
        return !adds_nothing || (routine_.beta != Routine::kNone && beta != Value::one);
      default:
        return true;
    }
  }

  Strided vector_bytes(size_t i) const {
    const Argument& argument = arguments_[i];
    const Shape& shape = routine_.shapes[i];
    const Size size = argument.element.size();
    if (shape.form == Form::scalar) return {argument.base, size * rows(shape)};
    if (shape.form == Form::forward_vector && argument.step <= 0) return {};
    // A negative increment walks the same elements backwards: the pointer is still that of the lowest.
    const auto step = static_cast<Size>(argument.step);
    return {argument.base, size, static_cast<Size>(rows(shape)),
            times(argument.step < 0 ? -step : step, size)};
  }

  // Of a triangle or a band only one diagonal is sure, since other work may well use what lies beside it.
  Operand banded(size_t i) const {
    const Argument& argument = arguments_[i];
    const Shape& shape = routine_.shapes[i];
    const Size size = argument.element.size();
    const bool upper = field(Field::uplo) == kUpper;
    const int64_t near = field(Field::diag) == kUnitDiagonal ? -1 : 0;
    const int64_t far = shape.form == Form::triangle ? rows(shape) - 1 : field(kBandWidth);
    const Band band = shape.form == Form::band
                          ? Band{rows(shape), columns(shape), field(Field::kl), field(Field::ku)}
                          : Band{rows(shape), rows(shape), upper ? near : far, upper ? far : near};
    const int64_t first_row = band.above < 0 ? 1 : 0;
    const int64_t first_column = band.below < 0 ? 1 : 0;
    const int64_t diagonal = std::min(band.rows - first_row, band.columns - first_column);
    if (diagonal <= 0 || band.below + band.above < 0) return {};

    // In band storage each column is moved up by one place more than the one before it.
    const auto ld = static_cast<Size>(argument.step);
    const Size shift = shape.form == Form::triangle ? 0 : 1;
    const Size top = shift * std::max<int64_t>(band.above, 0);
    const auto place = [&](int64_t row, int64_t column) {
      return (Checked(column) * (ld - shift) + row + top) * size;
    };
    const Address first = (place(first_row, first_column) + argument.base).saturated();
    const Strided sure{first, size, static_cast<Size>(diagonal), times(ld + 1 - shift, size)};
    if (shape.form == Form::triangle)
      return {i, {}, {first, times(diagonal, size), sure.rows, times(ld, size)}, sure};
    const int64_t last_column =
        band.columns - band.above > band.rows ? band.rows + band.above - 1 : band.columns - 1;
    const int64_t last_row = band.rows - band.below > last_column ? last_column + band.below : band.rows - 1;
    const Size end = (place(last_row, last_column) + size).saturated();
    return {i, {}, {first, end - place(first_row, first_column).saturated()}, sure};
  }

  Operand one_of_batch(size_t i) const {
    const Argument& argument = arguments_[i];
    const Shape& shape = routine_.shapes[i];
    const Size size = argument.element.size();
    const auto n = static_cast<Size>(rows(shape));
    switch (shape.form) {
      case Form::general:
        return {
            i,
            {},
            {argument.base, times(n, size), static_cast<Size>(columns(shape)), times(argument.step, size)}};
      case Form::packed: {
        const Size ends = field(Field::diag) == kUnitDiagonal ? 1 : 0;  // both are on the diagonal
        const Size count = n % 2 == 0 ? times(n / 2, n + 1) : times(n, n / 2 + 1);
        return {i, {}, {argument.base + ends * size, times(count - std::min(count, 2 * ends), size)}};
      }
      case Form::triangle:
      case Form::band:
      case Form::half_band:
        return banded(i);
      default:
        return {i, {}, vector_bytes(i)};
    }
  }

  Operand operand(size_t i) const {
    const Argument& argument = arguments_[i];
    const Shape& shape = routine_.shapes[i];
    const auto batch = static_cast<Size>(field(Field::batch));
    // The matrices behind an array of pointers are known only to the GPU.
    if (is_pointers(i)) return {i, Side::source, {argument.base, times(batch, sizeof(void*))}};
    Operand operand = one_of_batch(i);
    operand.side = shape.role == Role::output || shape.role == Role::sum ? Side::destination : Side::source;
    if (shape.form == Form::scalar) return operand;
    int64_t stride = 0;
    if (__builtin_mul_overflow(argument.stride, argument.element.size(), &stride)) stride = INT64_MAX;
    for (Strided* bytes : {&operand.bytes, &operand.touched}) {
      bytes->slices = batch;
      bytes->stride = stride;
    }
    return operand;
  }

  template <class Read>
  Value value_of(size_t scalar, Read read) const {
    return scalar != Routine::kNone ? read(arguments_[scalar].base, arguments_[scalar].element)
                                    : Value::other;
  }

  bool read(ThreadState& thread) override {
    void* handle = pointer_to(call_.words[0]);
    void* stream = nullptr;
    decode();
    if (handle == nullptr || !is_valid() || !call_.ask(kGetPointerMode, handle, &mode_) ||
        !call_.ask(kGetStream, handle, &stream))
      return false;
    stream_ = {address_of(stream), false};
    if (field(Field::m) == 0 || field(Field::n) == 0 || field(Field::batch) == 0) return true;
    if (routine_.shapes[0].form == Form::forward_vector && arguments_[0].step <= 0) return true;
    const bool on_host = mode_ == PointerMode::host;
    const Shape& first = routine_.shapes[0];
    waits_ = on_host && first.name == "result";
    const auto known = [&](Address at, Number type) {
      return on_host ? host_value(*thread.table, at, type) : Value::other;
    };
    const Value alpha = value_of(routine_.alpha, known);
    const Value beta = value_of(routine_.beta, known);
    for (size_t i = 0; i < routine_.operands; ++i) {
      if ((!on_host || routine_.shapes[i].form != Form::scalar) && is_used(i, alpha, beta)) add(operand(i));
    }
    if (!on_host || waits_) return true;
    const auto scalar = [&](uint8_t i) {
      return i != Routine::kNone ? Scalar{routine_.pointer_words[i], arguments_[i].element.size()} : Scalar{};
    };
    remember(thread, digest_of_sizes(call_), {scalar(routine_.alpha), scalar(routine_.beta)},
             [&](size_t i) { return routine_.pointer_words[i]; });
    return true;
  }

  // With scalars on the device, a null operand says that its scalar will be 0 by the time that the kernel
  // runs.
  bool may_go_unused(ThreadState& thread, const Operand& doubtful) const override {
    const size_t i = doubtful.number;
    if (mode_ == PointerMode::host ||
        is_used(i, Value::zero, routine_.shapes[i].role == Role::sum ? Value::one : Value::zero))
      return false;
    if (arguments_[i].base == 0 && routine_.shapes[i].role != Role::sum) return true;
    const auto now = [&](Address at, Number type) {
      return device_value(*thread.runtime, at, type, stream_);
    };
    return !is_used(i, value_of(routine_.alpha, now), value_of(routine_.beta, now));
  }

  std::string shape_text(size_t i) const {
    const Argument& argument = arguments_[i];
    const Shape& shape = routine_.shapes[i];
    const std::string element = size_text(argument.element.size());
    if (shape.form == Form::vector || shape.form == Form::forward_vector) {
      return fmt::format("has {} = {} of {}, with inc{} = {}",
                         kFieldNames[static_cast<size_t>(rows_field(shape))],
                         count_text(rows(shape), "element"), element, shape.name, argument.step);
    }
    const char* what = shape.form == Form::general    ? "matrix"
                       : shape.form == Form::triangle ? "triangle"
                       : shape.form == Form::packed   ? "packed triangle"
                                                      : "band matrix";
    const std::string text =
        fmt::format("is a {} x {} {} of {} elements", rows(shape), columns(shape), what, element);
    return shape.form == Form::packed
               ? text
               : fmt::format("{}, with ld{} = {}", text, folded(shape.name), argument.step);
  }

  std::string text(const Operand& operand) const override {
    const size_t i = operand.number;
    const std::string_view name = routine_.shapes[i].name;
    const bool written = operand.side == Side::destination;
    if (is_pointers(i))
      return fmt::format("{} is an array of {}.", name, count_text(field(Field::batch), "pointer"));
    if (routine_.shapes[i].form == Form::scalar) {
      return fmt::format("{} has {}, and the pointer mode has the GPU {} it.", name,
                         size_text(operand.bytes.width), written ? "write" : "read");
    }
    const std::string batch =
        operand.bytes.slices == 1
            ? ""
            : fmt::format(", {} times with stride{} = {}", operand.bytes.slices, name, arguments_[i].stride);
    return fmt::format("{} {}{}, and is {}.", name, shape_text(i), batch, written ? "written" : "read");
  }

  const Routine& routine_;
  std::array<int64_t, kFieldNames.size()> fields_ = {0, 1, 5, 1, 1, 1, 1};
  std::array<Argument, Routine::kMostOperands> arguments_;
  PointerMode mode_ = PointerMode::host;
};

}  // namespace

Status guard_routine(const libraries::Invocation& invocation) {
  if (const std::optional<Status> status = run_if_familiar(invocation)) return *status;
  return RoutineCall(invocation, static_cast<const Routine&>(invocation.signature)).run();
}

}  // namespace memguard::cublas
