// cuBLAS calls, faulty and correct. The loader chooses between the real library and the simulated one.
#include <bit>
#include <cstring>
#include <thread>

#include "tests/frontends/cublas/api.h"
#include "tests/support/cuda_scene.h"
#include "tests/support/stream_scene.h"
#include "tests/support/unwrapped.h"

using namespace memguard::test;

namespace {

constexpr int kGranuleFloats = kGranule / sizeof(float);
constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr std::size_t kM = 4, kN = 6, kK = 2;

template <class T = float>
T* as(Address address) {
  return static_cast<T*>(pointer(address));
}

// Making a handle is slow, so all cases share one.
class BlasScene : public Scene {
 public:
  BlasScene() {
    static Blas shared = nullptr;
    if (shared == nullptr) OK(cublasCreate_v2(&shared));
    handle = shared;
    OK(cublasSetStream_v2(handle, stream));
    OK(cublasSetPointerMode_v2(handle, 0));
  }
  ~BlasScene() { cublasSetStream_v2(handle, nullptr); }

  void finish(int status) {
    OK(cuCtxSynchronize());
    conclude(static_cast<CUresult>(status));
  }

  int expect_and_copy(int n, Address x, int incx, Address y, int incy) {
    const auto element = [&](Address base, int increment, int i) {
      return on_device(base + sizeof(float) * (increment < 0 ? i - n + 1 : i) * increment);
    };
    for (int i = 0; i < n; ++i) model.copy(element(y, incy, i), element(x, incx, i), {sizeof(float)});
    return cublasScopy_v2(handle, n, as(x), incx, as(y), incy);
  }
  void copy(int n, Address x, int incx, Address y, int incy) { finish(expect_and_copy(n, x, incx, y, incy)); }

  // Every element is that value.
  Address floats(Address address, std::size_t count, float value) {
    OK(cuMemsetD32(address, std::bit_cast<std::uint32_t>(value), count));
    OK(cuCtxSynchronize());
    model.look();
    return address;
  }
  Address ones(std::size_t count) { return floats(device(count * sizeof(float)), count, 1); }
  void expect(Address matrix, std::size_t rows, std::size_t columns, std::size_t ld, float value) {
    model.fill(on_device(matrix, ld * sizeof(float)), {rows * sizeof(float), columns},
               std::bit_cast<std::uint32_t>(value), sizeof(float));
  }

  // C = A B for a batch of kM x kN matrices of ones.
  void products(Address c, int ldc, long long stride, int batch) {
    const Address a = ones(kM * kK);
    const Address b = ones(kK * kN);
    for (int i = 0; i < batch; ++i) expect(c + i * stride * sizeof(float), kM, kN, ldc, kK);
    finish(cublasSgemmStridedBatched(handle, 0, 0, kM, kN, kK, &kOne, as(a), kM, 0, as(b), kK, 0, &kZero,
                                     as(c), ldc, stride, batch));
  }

  // A small allocation with a neighbour just after it.
  Address before_neighbour(std::size_t size) {
    Address first = device(size);
    for (int tries = 0; tries < 64; ++tries) {
      const Address next = device(size);
      if (next - first == 512) return first;
      first = next;
    }
    CHECK(!"two allocations side by side");
    return 0;
  }

  Blas handle;
};

// The first use of a kernel waits for the device, so each case of these makes its call once beforehand.
struct TwoStreams : BlasScene {
  TwoStreams() { OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING)); }

  void settle() {
    OK(cuCtxSynchronize());
    model.look();
  }
  // The stream that is not held has its turn first.
  void finish_after(CUstream ahead, int status) {
    OK(cuStreamSynchronize(ahead));
    release_holds();
    finish(status);
  }
  CUresult copy_aside(Address to, Address from, std::size_t bytes) {
    model.copy(on_device(to), on_device(from), {bytes});
    return cuMemcpyDtoDAsync(to, from, bytes, other);
  }

  CUstream other = nullptr;
};

int first_byte(Address address) {
  unsigned char byte = 0;
  read_device(&byte, address, 1);
  return byte;
}

}  // namespace

CASE_AND_TWIN(copy_overruns) {
  BlasScene scene;
  const Address x = scene.device(1200);
  const Address y = scene.before_neighbour(40);
  OK(cuMemsetD8(y + 512, 0, 40));
  scene.model.look();
  scene.copy(faulty ? 300 : 10, x, 1, y, 1);
  note("neighbour", first_byte(y + 512) == 0 ? "intact" : "overwritten");
  note_unsigned("at_fault", y + 40);
}

CASE_AND_TWIN(source_too_short) {
  BlasScene scene;
  const Address x = scene.device(40);
  scene.copy(faulty ? 11 : 10, x, 1, scene.device(400), 1);
}

// The last element has no gap after it: ten at a stride of three take 112 B.
CASE_AND_TWIN(strided) {
  BlasScene scene;
  const Address x = scene.device(40);
  scene.copy(10, x, 1, scene.device(faulty ? 108 : 112), 3);
}

CASE_AND_TWIN(backwards) {
  BlasScene scene;
  const Address x = scene.device(40);
  const Address y = scene.device(112);
  // The pointer is that of the lowest element, not of the first to be written.
  scene.copy(10, x, 1, faulty ? y + 108 : y, -3);
}

CASE_AND_TWIN(broadcast) {
  BlasScene scene;
  const Address x = scene.device(4);
  scene.copy(faulty ? 101 : 100, x, 0, scene.device(400), 1);
}

CASE_AND_TWIN(from_a_new_thread) {
  BlasScene scene;
  const Address x = scene.device(400);
  const Address y = scene.device(40);
  int status = -1;
  std::thread([&] { status = scene.expect_and_copy(faulty ? 11 : 10, x, 1, y, 1); }).join();
  scene.finish(status);
}

CASE_AND_TWIN(freed_operand) {
  BlasScene scene;
  const Address x = scene.device(40);
  const Address y = scene.before_neighbour(40);
  if (faulty) scene.free_early(y);
  scene.copy(10, x, 1, y, 1);
}

CASE_AND_TWIN(managed_operand) {
  BlasScene scene;
  const Address x = scene.device(400);
  scene.copy(faulty ? 11 : 10, x, 1, scene.managed(40), 1);
}

CASE_AND_TWIN(pinned_operand) {
  BlasScene scene;
  const Address x = scene.device(400);
  scene.copy(faulty ? 11 : 10, x, 1, scene.pinned(40), 1);
}

// A kernel does not mind holes between its elements.
CASE_AND_TWIN(sparse_operand) {
  BlasScene scene;
  const Address x = scene.blocks(faulty ? "#.#.." : "#.#.#");
  scene.copy(3, x, 2 * kGranuleFloats, scene.device(12), 1);
}

CASE_AND_TWIN(swap_with_read_only) {
  BlasScene scene;
  const Address x = scene.blocks("#");
  const Address y = scene.device(40);
  OK(set_access(x, kGranule, CU_MEM_ACCESS_FLAGS_PROT_READ));
  faulty ? scene.finish(cublasSswap_v2(scene.handle, 10, as(x), 1, as(y), 1)) : scene.copy(10, x, 1, y, 1);
}

CASE(null_operand) {
  BlasScene scene;
  scene.finish(cublasScopy_v2(scene.handle, 10, as(scene.device(40)), 1, nullptr, 1));
}

CASE(absurd_increment) {
  BlasScene scene;
  const Address x = scene.device(40);
  scene.finish(cublasScopy_v2_64(scene.handle, 10, as(x), 1, as(scene.device(40)), INT64_MIN));
}

// A double needs 8 B.
CASE_AND_TWIN(alpha_on_the_device) {
  BlasScene scene;
  const Address alpha = scene.device(faulty ? 4 : 8);
  const Address x = scene.device(80);
  const double one = 1;
  if (!faulty) write_device(alpha, &one, sizeof one);
  OK(cuMemsetD8(x, 0, 80));
  scene.model.look();
  OK(cublasSetPointerMode_v2(scene.handle, 1));
  scene.finish(cublasDscal_v2(scene.handle, 10, as<double>(alpha), as<double>(x), 1));
}

CASE_AND_TWIN(captured_overrun) {
  BlasScene scene;
  const Address x = scene.device(400);
  const Address y = scene.device(40);
  begin_capture(scene.stream);
  const int status = cublasScopy_v2(scene.handle, faulty ? 100 : 10, as(x), 1, as(y), 1);
  OK(cuGraphDestroy(end_capture(scene.stream)));
  scene.finish(status);
}

CASE(captured_before_its_memory_exists) {
  BlasScene scene;
  const Address later = scene.blocks("#.") + kGranule;
  CUdeviceptr owned = 0;
  begin_capture(scene.stream);
  OK(cuMemAllocAsync(&owned, 40, scene.stream));
  const int status = cublasScopy_v2(scene.handle, 10, as(later), 1, as(owned), 1);
  OK(cuMemFreeAsync(owned, scene.stream));
  CUgraphExec executable = instantiate(end_capture(scene.stream));
  map_block(later);
  OK(cuGraphLaunch(executable, scene.stream));
  scene.finish(status);
  OK(cuGraphExecDestroy(executable));
  unmap_block(later);
}

// An update of the graph is to put the real operands in.
CASE(captured_with_placeholders) {
  BlasScene scene;
  begin_capture(scene.stream);
  const int status = cublasScopy_v2(scene.handle, 10, nullptr, 1, nullptr, 1);
  OK(cuGraphDestroy(end_capture(scene.stream)));
  scene.finish(status);
}

// C is sized m x k, not m x n.
CASE_AND_TWIN(product_overruns) {
  constexpr std::size_t kRows = 16, kColumns = 16, kInner = 8;
  BlasScene scene;
  const Address a = scene.ones(kRows * kInner);
  const Address b = scene.ones(kInner * kColumns);
  const Address c = faulty ? scene.before_neighbour(4 * kRows * kInner) : scene.device(4 * kRows * kColumns);
  if (faulty) scene.floats(c + 512, 1, 1);
  scene.expect(c, kRows, kColumns, kRows, kInner);
  scene.finish(cublasSgemm_v2(scene.handle, 0, 0, kRows, kColumns, kInner, &kOne, as(a), kRows, as(b), kInner,
                              &kZero, as(c), kRows));
  if (faulty) note("neighbour", first_byte(c + 512 + 3) == 0x3f ? "intact" : "overwritten");
}

CASE_AND_TWIN(batch_one_too_long) {
  BlasScene scene;
  scene.products(scene.device(3 * kM * kN * 4), kM, kM * kN, faulty ? 4 : 3);
}

// As the heads of an attention layer lie.
CASE_AND_TWIN(interleaved_batch) {
  BlasScene scene;
  scene.products(scene.device(3 * kM * kN * 4 - (faulty ? 4 : 0)), 3 * kM, kM, 3);
}

CASE_AND_TWIN(batch_with_a_hole) {
  BlasScene scene;
  scene.products(scene.blocks(faulty ? "#...#" : "#.#.#"), kM + 3, 2 * kGranuleFloats + 4, 3);
}

CASE(batch_of_two_allocations) {
  BlasScene scene;
  const Address first = scene.device(kM * kN * 4);
  const Address second = scene.device(kM * kN * 4);
  scene.products(std::min(first, second), kM,
                 static_cast<long long>(std::max(first, second) - std::min(first, second)) / 4, 2);
}

CASE(matrix_on_several_mappings) {
  BlasScene scene;
  scene.products(scene.blocks("###"), kGranuleFloats / 2, 0, 1);
}

// Each names memory that is not there, and does not touch it.
CASE(products_with_nothing_to_add) {
  BlasScene scene;
  float* tiny = as(scene.ones(1));
  const Address c = scene.ones(kM * kN);
  const auto gemm = [&](int n, int k, const float& alpha, const float* in, const float& beta, float* out,
                        int ld) {
    return cublasSgemm_v2(scene.handle, 0, 0, kM, n, k, &alpha, in, ld, in, kK, &beta, out, kM);
  };
  const float two = 2;
  note("no_columns", gemm(0, kK, kOne, nullptr, kZero, nullptr, kM));
  note("unchanged", gemm(kN, kK, kZero, tiny, kOne, tiny, kM));
  note("short_columns", gemm(kN, kK, kOne, tiny, kZero, tiny, kM - 1));
  scene.expect(c, kM, kN, kM, 4);
  note("no_inner", gemm(kN, 0, kOne, nullptr, two, as(c), kM));
  scene.finish(gemm(kN, kK, -kZero, tiny, two, as(c), kM));
}

CASE_AND_TWIN(factor_under_an_alpha_on_the_device) {
  BlasScene scene;
  const Address alpha = scene.floats(scene.device(4), 1, faulty ? 1 : 0);
  const Address beta = scene.floats(scene.device(4), 1, 2);
  const Address a = scene.ones(kM * kK - 1);
  const Address b = scene.ones(kK * kN);
  const Address c = scene.ones(kM * kN);
  scene.expect(c, kM, kN, kM, 2);
  OK(cublasSetPointerMode_v2(scene.handle, 1));
  scene.finish(
      cublasSgemm_v2(scene.handle, 0, 0, kM, kN, kK, as(alpha), as(a), kM, as(b), kK, as(beta), as(c), kM));
}

CASE_AND_TWIN(factor_not_yet_written) {
  TwoStreams scene;
  const Address twos = scene.floats(scene.device(4 * kM * kK), kM * kK, 2);
  const Address a = scene.ones(kM * kK), b = scene.ones(kK * kN), c = scene.ones(kM * kN);
  const auto multiply = [&] {
    return cublasSgemm_v2(scene.handle, 0, 0, kM, kN, kK, &kOne, as(a), kM, as(b), kK, &kZero, as(c), kM);
  };
  OK(multiply());
  scene.settle();
  hold(scene.other);
  OK(scene.copy_aside(a, twos, 4 * kM * kK));
  if (!faulty) {
    release_holds();
    OK(cuStreamSynchronize(scene.other));
  }
  scene.expect(c, kM, kN, kM, 2 * kK);
  scene.finish_after(scene.stream, multiply());
}

// The twin reads the part that the routine leaves alone.
CASE_AND_TWIN(output_read_too_early) {
  TwoStreams scene;
  const Address x = scene.device(400), y = scene.device(400), out = scene.device(200);
  OK(cublasScopy_v2(scene.handle, 50, as(x), 1, as(out), 1));
  scene.settle();
  hold(scene.stream);
  OK(scene.expect_and_copy(50, x + 200, 1, y, 1));
  scene.finish_after(scene.other, scene.copy_aside(out, y + (faulty ? 0 : 200), 200));
}

CASE(other_triangle_on_another_stream) {
  TwoStreams scene;
  const Address x = scene.floats(scene.device(4 * kN), kN, 0), a = scene.ones(kN * kN),
                out = scene.device(4 * kN);
  const auto update_lower = [&] { return cublasSsyr_v2(scene.handle, 0, kN, &kOne, as(x), 1, as(a), kN); };
  OK(update_lower());
  scene.settle();
  hold(scene.stream);
  OK(update_lower());
  scene.finish_after(scene.other, scene.copy_aside(out, a + 4 * kN * (kN - 1), 4 * (kN - 1)));
}

// A result on the host means that the routine is over, however busy its stream is again.
CASE(operand_reused_after_a_dot_product) {
  TwoStreams scene;
  const Address x = scene.ones(100), next = scene.device(400);
  float result = 0;
  OK(cublasSdot_v2(scene.handle, 100, as(x), 1, as(x), 1, &result));
  hold(scene.stream);
  scene.finish_after(scene.other, scene.copy_aside(x, next, 400));
}

CASE(graph_owned_memory) {
  BlasScene scene;
  const Address x = scene.device(40);
  const Address y = scene.device(40);
  CUdeviceptr owned = 0;
  begin_capture(scene.stream);
  OK(cuMemAllocAsync(&owned, 40, scene.stream));
  CUgraphExec executable = instantiate(end_capture(scene.stream));
  OK(cuGraphLaunch(executable, scene.stream));
  OK(cublasScopy_v2(scene.handle, 10, as(x), 1, as(owned), 1));
  scene.model.copy(on_device(y), on_device(x), {40});
  scene.finish(cublasScopy_v2(scene.handle, 10, as(owned), 1, as(y), 1));
  OK(cuMemFree(owned));
  OK(cuGraphExecDestroy(executable));
}

CASE(memory_that_memguard_never_saw) {
  BlasScene scene;
  const Address x = scene.device(400);
  scene.free_early(scene.device(400));
  CUdeviceptr unseen = 0;
  OK(unwrapped<decltype(cuMemAlloc)>("cuMemAlloc_v2")(&unseen, 400));
  OK(cublasScopy_v2(scene.handle, 100, as(x), 1, as(unseen), 1));
  const Address y = scene.device(400);
  scene.model.copy(on_device(y), on_device(x), {400});
  scene.finish(cublasScopy_v2(scene.handle, 100, as(unseen), 1, as(y), 1));
  OK(cuMemFree(unseen));
}

CASE(registered_host_memory) {
  BlasScene scene;
  const Address x = scene.device(400);
  const Address host = scene.pageable(4096);
  scene.register_host(host, 4096);
  CUdeviceptr mapped = 0;
  OK(cuMemHostGetDevicePointer(&mapped, pointer(host), 0));
  scene.model.copy(on_host(host), on_device(x), {400});
  scene.finish(cublasScopy_v2(scene.handle, 100, as(x), 1, as(mapped), 1));
}

// Each would overrun into the gap after the allocation, if it did anything.
CASE(calls_that_do_nothing) {
  BlasScene scene;
  float* x = as(scene.device(40));
  float* y = as(scene.device(40));
  const float two = 2;
  note("no_elements", cublasScopy_v2(scene.handle, 0, nullptr, 1, nullptr, 1));
  note("negative_n", cublasSswap_v2(scene.handle, -20, x, 1, y, 1));
  note("scal_by_0", cublasSscal_v2(scene.handle, 20, &two, x + 10, 0));
  note("scal_backwards", cublasSscal_v2(scene.handle, 20, &two, x, -1));
  note("no_handle", cublasScopy_v2(nullptr, 20, x, 1, y, 1));
  note("empty_matrix", cublasSetMatrix(0, 20, 4, &two, 1, y, 1));
  scene.finish(0);
}

CASE(axpy_of_zero) {
  BlasScene scene;
  const Address x = scene.device(40);
  const Address y = scene.device(40);
  OK(cuMemsetD8(x, 0, 40));
  OK(cuMemsetD8(y, 0, 40));
  scene.model.look();
  const std::complex<float> zero(0.0F, -0.0F);
  using Complex = std::complex<float>;
  scene.finish(cublasCaxpy_v2(scene.handle, 6, &zero, as<Complex>(x), 1, as<Complex>(y), 1));
}

CASE(legacy_interface) {
  BlasScene scene;
  const Address x = scene.device(40);
  const Address y = scene.device(40);
  OK(cublasInit());
  scene.model.copy(on_device(y), on_device(x), {40});
  cublasScopy(10, as(x), 1, as(y), 1);
  scene.finish(0);
}

CASE_AND_TWIN(set_vector_overruns) {
  BlasScene scene;
  const Address host = scene.pageable(4096);
  const Address y = scene.device(faulty ? 72 : 76);
  scene.model.copy(on_device(y, 8), on_host(host, 4), {4, 10});
  scene.finish(cublasSetVector(10, 4, pointer(host), 1, pointer(y), 2));
}

CASE_AND_TWIN(get_matrix_overruns) {
  BlasScene scene;
  const Address host = scene.pinned(4096);
  const Address a = scene.device(faulty ? 5 * 7 * 8 : 6 * 64 + 40);
  scene.model.copy(on_host(host, 40), on_device(a, 64), {40, 7});
  scene.finish(cublasGetMatrixAsync_64(5, 7, 8, pointer(a), 8, pointer(host), 5, scene.stream));
}

CASE_AND_TWIN(leading_dimension_too_small) {
  BlasScene scene;
  const Address host = scene.pageable(4096);
  const Address b = scene.device(4096);
  scene.model.copy(on_device(b, 32), on_host(host, 32), {32, 4});
  scene.finish(cublasSetMatrix(8, 4, 4, pointer(host), 8, pointer(b), faulty ? 4 : 8));
}

CASE(set_vector_backwards) {
  BlasScene scene;
  const Address host = scene.pageable(4096);
  scene.model.fill(on_host(host), {1}, 0);  // so that the word for no change is "untouched"
  scene.finish(cublasSetVector(10, 4, pointer(host), 1, pointer(scene.device(40)), -1));
}

CASE_AND_TWIN(get_sparse_vector) {
  BlasScene scene;
  const Address x = scene.blocks(faulty ? "#.#" : "###");
  const Address host = scene.pageable(4096);
  scene.model.copy(on_host(host, 4), on_device(x, 2 * kGranule), {4, 2});
  scene.finish(cublasGetVector(2, 4, pointer(x), 2 * kGranuleFloats, pointer(host), 1));
}

// Calls every entry point on operands that fit exactly, and then with each operand one element short.
// Overruns stay in the gaps between allocations. It prints the statuses, a digit or letter each.
CASE(every_entry_point) {
  BlasScene scene;
  const auto try_each = [&](const char* name, std::size_t size, int operands, auto call) {
    const Address x = scene.device(7 * size);   // 4 elements, 2 apart
    const Address y = scene.device(10 * size);  // 4 elements, 3 apart
    std::string statuses = "s";
    for (int moved = 0; moved <= operands; ++moved)
      statuses += "0123456789abcdefg"[call(moved == 1 ? x + size : x, moved == 2 ? y + size : y)];
    OK(cuCtxSynchronize());
    note(name, statuses.c_str());
  };
  Blas h = scene.handle;
  void* host = pointer(scene.pinned(4096));
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define TRY(name, size, operands, ...) \
  try_each(#name, size, operands,      \
           [&]([[maybe_unused]] Address x, [[maybe_unused]] Address y) { return name(__VA_ARGS__); });
#define TRY_SCAL(w, I, name, A, T)                                     \
  {                                                                    \
    const A alpha = kOne;                                              \
    TRY(cublas##name##_v2##w, sizeof(T), 1, h, 4, &alpha, as<T>(x), 2) \
  }
#define TRY_ROUTINES(w, I, t, T, code)                                                                   \
  {                                                                                                      \
    const T one = kOne;                                                                                  \
    TRY(cublas##t##copy_v2##w, sizeof(T), 2, h, 4, as<T>(x), 2, as<T>(y), -3)                            \
    TRY(cublas##t##swap_v2##w, sizeof(T), 2, h, 4, as<T>(x), -2, as<T>(y), 3)                            \
    TRY(cublas##t##axpy_v2##w, sizeof(T), 2, h, 4, &one, as<T>(x), 2, as<T>(y), 3)                       \
    TRY_SCAL(w, I, t##scal, T, T)                                                                        \
    TRY(cublasCopyEx##w, sizeof(T), 2, h, 4, pointer(x), code, 2, pointer(y), code, 3)                   \
    TRY(cublasSwapEx##w, sizeof(T), 2, h, 4, pointer(x), code, 2, pointer(y), code, 3)                   \
    TRY(cublasAxpyEx##w, sizeof(T), 2, h, 4, &one, code, pointer(x), code, 2, pointer(y), code, 3, code) \
    TRY(cublasScalEx##w, sizeof(T), 1, h, 4, &one, code, pointer(x), code, 2, code)                      \
  }
#define TRY_TYPE(t, T, code) BLAS_WIDTHS(TRY_ROUTINES, t, T, code)
#define TRY_MOVES(w, I, way, from, from_stride, to, to_stride)                                       \
  TRY(cublas##way##Vector##w, 8, 1, 4, 8, from, from_stride(2), to, to_stride(2))                    \
  TRY(cublas##way##VectorAsync##w, 8, 1, 4, 8, from, from_stride(2), to, to_stride(2), scene.stream) \
  TRY(cublas##way##Matrix##w, 8, 1, 3, 2, 8, from, from_stride(4), to, to_stride(4))                 \
  TRY(cublas##way##MatrixAsync##w, 8, 1, 3, 2, 8, from, from_stride(4), to, to_stride(4), scene.stream)
  // NOLINTEND(bugprone-macro-parentheses)
  BLAS_TYPES(TRY_TYPE)
  BLAS_WIDTHS(TRY_SCAL, Csscal, float, std::complex<float>)
  BLAS_WIDTHS(TRY_SCAL, Zdscal, double, std::complex<double>)
  BLAS_WIDTHS(TRY_MOVES, Set, host, 2 *, pointer(x), )
  BLAS_WIDTHS(TRY_MOVES, Get, pointer(x), , host, 2 *)
}
