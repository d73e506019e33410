#include "interpose/frontends/cublas/operands.h"

#include "analysis/text.h"

namespace memguard::cublas {
namespace {

using Kind = Routine::Kind;

Size product(Size a, Size b) { return (Checked(a) * b).saturated(); }

// A negative increment walks the same elements backwards: the pointer is still that of the lowest.
// A kernel takes any address that the GPU can reach, which on some machines is all of the host's memory.
Endpoint endpoint_of(const Vector& vector) {
  const auto bits = static_cast<Size>(vector.increment);
  return {address_of(vector.base), Claim::unified,
          product(vector.increment < 0 ? -bits : bits, vector.element)};
}

Transfer joined_if_dense(Transfer transfer) {
  const Extent extent = transfer.extent;
  if (extent.height == 1 ||
      (transfer.source.pitch == extent.width && transfer.destination.pitch == extent.width)) {
    transfer.extent = {extent.bytes()};
    transfer.source.pitch = transfer.destination.pitch = 0;
  }
  return transfer;
}

bool is_written(const Routine& routine, Operand operand) {
  return operand == Operand::y ||
         (operand == Operand::x && (routine.kind == Kind::swap || routine.kind == Kind::scal));
}

}  // namespace

Use use_of(const Routine& routine, Operand operand) {
  const bool scales = routine.kind == Kind::scal;
  // BLAS defines scal with an increment below 1 to do nothing.
  if (routine.n <= 0 || (scales && routine.x.increment <= 0)) return {};
  const Vector alpha{routine.alpha, 0, routine.alpha_type.size()};
  const Vector& vector = operand == Operand::alpha ? alpha : operand == Operand::x ? routine.x : routine.y;
  const Vector& partner = operand == Operand::y || scales ? routine.x : routine.y;

  const Side side = is_written(routine, operand) ? Side::destination : Side::source;
  Use use{.only = side};
  use.transfer[side] = endpoint_of(vector);
  use.transfer[other(side)] = endpoint_of(partner);
  use.transfer.extent = {vector.element, vector.increment == 0 ? 1 : static_cast<Size>(routine.n)};
  use.transfer = joined_if_dense(use.transfer);
  return use;
}

Transfer transfer_of(const Move& move) {
  if (std::min({move.rows, move.columns, move.element, move.from_stride, move.to_stride}) <= 0) return {};
  const auto end = [&](const void* base, int64_t stride, bool on_device) {
    return Endpoint{address_of(base), on_device ? Claim::device : Claim::host, product(stride, move.element)};
  };
  // A column lies in one piece, so it is a row of the copy.
  return joined_if_dense({end(move.to, move.to_stride, move.upload),
                          end(move.from, move.from_stride, !move.upload),
                          {product(move.rows, move.element), static_cast<Size>(move.columns)}});
}

std::string operand_text(const Routine& routine, Operand operand) {
  if (operand == Operand::alpha)
    return "alpha has " + size_text(routine.alpha_type.size()) +
           ", and the pointer mode has the GPU read it.";
  const std::string name = operand == Operand::x ? "x" : "y";
  const Vector& vector = operand == Operand::x ? routine.x : routine.y;
  return name + " has n = " + count_text(routine.n, "element") + " of " + size_text(vector.element) +
         ", with inc" + name + " = " + std::to_string(vector.increment) + ", and is " +
         (is_written(routine, operand) ? "written." : "read.");
}

std::string move_text(const Move& move) {
  const auto is = [](const char* name, int64_t value) { return name + (" = " + std::to_string(value)); };
  const std::string element = ", " + is("elemSize", move.element) + ", ";
  return move.vector ? "The vector has " + is("n", move.columns) + element + is("incx", move.from_stride) +
                           " and " + is("incy", move.to_stride) + '.'
                     : "The matrix has " + is("rows", move.rows) + ", " + is("cols", move.columns) + element +
                           is("lda", move.from_stride) + " and " + is("ldb", move.to_stride) + '.';
}

}  // namespace memguard::cublas
