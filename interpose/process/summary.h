// What a process says at a clean exit.
#pragma once

#include "interpose/process/runtime.h"

namespace memguard {

void write_summary(Runtime& runtime);

}  // namespace memguard
