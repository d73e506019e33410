// The wording for kernels: what one was given, what it has touched, and the fault that it caused.
#pragma once

#include "analysis/core/operation.h"
#include "analysis/explain/finding.h"
#include "analysis/order/kernels/fault.h"

namespace memguard {

// "the legacy stream", "stream 0x55d0c8a0".
std::string stream_text(const StreamName& stream);

void explain_stale_argument(Finding& finding, const Use& use, const Verdict& verdict);
void explain_gpu_fault(Finding& finding, const Table::View& table, const GpuFault& fault,
                       std::string_view status);
void explain_access(Finding& finding, const AccessFault& fault);
std::string_view advice_for(const AccessFault& fault);
std::string_view advice_for(const GpuFault& fault);

}  // namespace memguard
