find_package(Threads REQUIRED)

# Only headers are needed: nothing that is installed links a vendor library.
find_path(CUDA_INCLUDE_DIR cuda.h
          HINTS ${CUDA_ROOT} ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda /opt/cuda
          PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include)
if(NOT CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "cuda.h was not found. Run tools/setup, or name a CUDA 12 or 13 toolkit with -DCUDA_ROOT=DIR.")
endif()
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_INCLUDE_DIR})

find_program(NVCC nvcc HINTS ${CUDA_ROOT} ${SANITIZER_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)

# Debian's CMake files for spdlog and fmt drag in their shared libraries, so find the headers directly.
find_path(FMT_INCLUDE_DIR fmt/format.h REQUIRED)
add_library(fmt_headers INTERFACE)
target_include_directories(fmt_headers SYSTEM INTERFACE ${FMT_INCLUDE_DIR})
target_compile_definitions(fmt_headers INTERFACE FMT_HEADER_ONLY)

find_path(SPDLOG_INCLUDE_DIR spdlog/logger.h REQUIRED)
add_library(spdlog_headers INTERFACE)
target_include_directories(spdlog_headers SYSTEM INTERFACE ${SPDLOG_INCLUDE_DIR})
target_compile_definitions(spdlog_headers INTERFACE SPDLOG_FMT_EXTERNAL SPDLOG_DISABLE_DEFAULT_LOGGER SPDLOG_NO_TLS)
target_link_libraries(spdlog_headers INTERFACE fmt_headers)

# tools/release has only the headers, which CMake's own module can find and Boost's package file cannot.
if(POLICY CMP0167)
  cmake_policy(SET CMP0167 OLD)
endif()
find_package(Boost 1.81 REQUIRED)
