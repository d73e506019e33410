// Only nvcc registers a device variable with the runtime.
__device__ char table[256];

const void* device_table() { return table; }
