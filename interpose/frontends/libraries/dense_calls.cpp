#include "interpose/frontends/libraries/dense_calls.h"

#include "interpose/calls/commands/usual_command.h"
#include "interpose/frontends/cuda/driver.h"
#include "interpose/frontends/hip/last_error.h"

namespace memguard::libraries {

Status forward_known(ThreadState& thread, const Invocation& call) {
  const auto change_over = [&](bool in_library) {
    thread.in_library = in_library;
    thread.inside = !in_library;
  };
  thread.library_call = &call.route.name;
  change_over(true);
  if (call.target.is_amds) hip::put_back_last_error();
  const Status status = call.forward();
  if (call.target.is_amds) hip::set_aside_last_error();
  change_over(false);
  return status;
}

std::optional<Status> run_if_usual(ThreadState& thread, const Invocation& call, Handle stream,
                                   std::span<const DenseOperand> operands) {
  if (!UsualCommand::is_possible(thread, cuda::g_library) || call.target.is_amds || thread.tracing)
    return std::nullopt;
  const UsualCommand::Place place =
      UsualCommand::append(thread, call.route, stream, {operands.size()}, [&](Appender& appender) {
        for (const DenseOperand& operand : operands) {
          if (!appender.add(operand.base, operand.size, operand.written ? kWriteSlot : kReadSlot,
                            Stamp::kAccessible))
            return false;
        }
        return true;
      });
  if (place.stream == nullptr) return std::nullopt;
  const UsualCommand command(place);
  return command.close(forward_known(thread, call));
}

std::optional<Status> run_if_usual(ThreadState& thread, const Invocation& call, Handle stream,
                                   const CallShape& shape) {
  if (digest_of_scalars(*thread.table, call, shape) != shape.scalars) return std::nullopt;
  std::array<DenseOperand, CallShape::kMostParts> operands;
  size_t count = 0;
  for (const CallShape::Part& part : shape.parts) {
    if (part.size != 0 && !part.is_scalar)
      operands[count++] = {part.word != CallShape::kFixed ? call.words[part.word] : shape.fixed, part.size,
                           part.written};
  }
  return run_if_usual(thread, call, stream, std::span(operands).first(count));
}

uint64_t digest_of_scalars(const Table& table, const Invocation& call, const CallShape& shape) {
  uint64_t digest = 1;
  for (const CallShape::Part& part : shape.parts) {
    if (!part.is_scalar) continue;
    const Address scalar = call.words[part.word];
    if (scalar < kNullPageEnd || table.may_hold(scalar)) return 0;
    for (size_t at = 0; at < part.size; at += sizeof(uint16_t)) {
      uint16_t piece = 0;
      std::memcpy(&piece, pointer_to(scalar + at), sizeof piece);
      digest = mixed(digest, piece);
    }
  }
  return digest;
}

}  // namespace memguard::libraries
