# rattler-build build --recipe packaging/conda --channel conda-forge --output-dir build-conda
package:
  name: gpu-memguard
  version: 0.2.0

source:
  path: ../..

build:
  script:
    env:
      CMAKE_GENERATOR: Ninja
    content: $PYTHON -m pip install --no-deps --no-build-isolation .

requirements:
  build:
    - gxx_linux-64 12.*
    - sysroot_linux-64 2.17.*
    - cmake >=3.22
    - ninja
    - cuda-nvcc-impl 12.9.*
  host:
    - python
    - pip
    - cli11
    - cuda-cudart-dev_linux-64 12.*
    - elfutils
    - fmt
    - libboost-headers >=1.81
    - simdjson
    - spdlog >=1.11
    - zlib
  run:
    - python
  # Only their headers are used.
  ignore_run_exports:
    from_package: [cuda-cudart-dev_linux-64, cuda-nvcc-impl, fmt, spdlog]

tests:
  - script:
      - memguard explain sparse-span
      - memguard run -- python -c "import gpu_memguard; assert gpu_memguard.is_guarded()"

about:
  summary: Finds, repairs and explains GPU memory faults and stream races in CUDA and HIP programs
  license: MIT
  license_file: LICENSE
