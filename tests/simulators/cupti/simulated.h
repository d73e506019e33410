// What the simulated CUPTI and the stand-in for the runtime have beyond NVIDIA's interfaces.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {
// Tells CUPTI's subscriber of a call. `result` is null at the entry.
void cuptisimNotify(int domain, const char* function, const void* parameters, const int* result,
                    uint64_t* kept);
// Does what nvcc's generated code does for a device variable.
void cudasimRegisterVariable(const void* symbol, const char* name, size_t size);
}
