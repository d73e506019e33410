// Finds NVIDIA's Sanitizer API as the driver starts, and takes the one place that a process has for such a
// tool.
#pragma once

#include "interpose/process/runtime.h"

namespace memguard::sanitizer {

// Before the driver starts. At the level `deep`, the first call subscribes, or says why it cannot.
void subscribe(Runtime& runtime);
// Says once that it will see no kernels, if memguard has the place.
void profiler_starts(Runtime& runtime);

}  // namespace memguard::sanitizer
