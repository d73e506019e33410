// Finds CUPTI, and takes its one subscriber's place.
#pragma once

#include "interpose/process/runtime.h"

namespace memguard::cupti {

// With MEMGUARD_CUPTI=1, the first call subscribes, or says why it cannot. Call within a Scope.
void subscribe(Runtime& runtime);

}  // namespace memguard::cupti
