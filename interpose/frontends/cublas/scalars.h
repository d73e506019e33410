// alpha and beta, whose values decide which operands a routine touches.
#pragma once

#include "interpose/frontends/cublas/abi.h"
#include "interpose/pipeline/pipeline.h"

namespace memguard::cublas {

std::string status_text(Status status);
inline constexpr UpperLibrary kRoutineTerms{kInvalidValue, status_text};

enum class Value : uint8_t { zero, one, other };

// `other` if it is not the CPU's to read.
Value host_value(const Table& table, Address scalar, Number type);
// What it holds now, which queued work may yet change. This asks the driver, but waits for no stream of the
// program's.
Value device_value(Runtime& runtime, Address scalar, Number type, const Stream& stream);

}  // namespace memguard::cublas
