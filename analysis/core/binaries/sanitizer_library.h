// Where NVIDIA's Sanitizer API may be, and whether another tool will have its place. The library and
// `memguard doctor` both ask.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace memguard {

inline constexpr std::string_view kNoSanitizer =
    "libsanitizer-public.so was not found. Install it with `pip install 'gpu-memguard[deep]'`, with "
    "conda-forge's cuda-sanitizer-api or with the CUDA toolkit, or add its folder to LD_LIBRARY_PATH";

// What to give dlopen, in the order of trying. `neighbours` are libraries that it may be installed beside.
std::vector<std::string> sanitizer_candidates(std::span<const std::string> neighbours);
// Says which tool the environment injects into the driver; empty if none.
std::string injected_tool();

}  // namespace memguard
