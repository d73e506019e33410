// Calls that only tests make, in the form of interpose/frontends/hip/functions.inc.
HIP_FUNCTION(hipMallocArray, Array*, const ChannelFormat*, size_t, size_t, unsigned)
HIP_FUNCTION(hipHostGetDevicePointer, void**, void*, unsigned)
HIP_FUNCTION(hipMemGetInfo, size_t*, size_t*)
