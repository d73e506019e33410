// What memguard does when CUPTI tells of a call: it names findings, explains rejections, and audits the
// wrappers.
#pragma once

#include <string_view>

#include "interpose/frontends/cupti/abi.h"

namespace memguard::cupti {

bool wants_driver_call(std::string_view function);
void on_callback(void* user, Domain domain, uint32_t id, const CallbackData* data);

}  // namespace memguard::cupti
