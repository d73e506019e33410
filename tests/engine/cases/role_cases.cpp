// Races that rest on what is known of a kernel, and the correct programs that differ from them by a few
// bytes.
#include <cstring>

#include "tests/support/kernels.h"
#include "tests/support/stream_scene.h"
#include "tests/support/torch_kernels.h"

using namespace memguard::test;

namespace {

constexpr int kElements = kBuffer / 4;
constexpr std::uint32_t kNines = 0x09090909;

// The buffer and the output are tensors.
struct Tensors : Pair {
  explicit Tensors(bool is_faulty = false) : Pair(is_faulty) {
    for (const Address tensor : {buffer, out}) make_block(tensor, kBuffer, first);
  }
  // A block that is not new has had a use.
  void use_once() const {
    for (const Address tensor : {buffer, out}) OK(cuMemsetD8Async(tensor, tensor == buffer, kBuffer, first));
    finish();
  }
  // The lists of `_foreach_add_([buffer, second_weight], [step, step])`, with more in the slots after them.
  TensorLists lists(Address leftover) const {
    return {{{buffer, second_weight, leftover}, {step, step, leftover}}, {kElements, kElements, kElements}};
  }

  TorchKernels torch;
  Address second_weight = make_block(filled(1), kBuffer, first);
  Address step = make_block(filled(1), kBuffer, first);
};

}  // namespace

CASE_AND_TWIN(copy_after_a_dense_write) {
  const Tensors pair(faulty);
  pair.use_once();
  hold(pair.first);
  OK(pair.torch.fill(pair.first, pair.buffer + 64, 1, kNines));
  pair.order_unless_faulty();
  const CUresult result = pair.read(pair.second);
  pair.overtake(pair.second);
  conclude(result, contents(pair.out) == pattern(1, 64, 4, 9));
}

// The kernel ends by itself, so the fill cannot be its mail.
CASE_AND_TWIN(fill_after_a_dense_write) {
  const Tensors pair(faulty);
  hold(pair.first);
  OK(pair.torch.fill(pair.first, pair.buffer + 64, 16, kNines));
  pair.order_unless_faulty();
  const CUresult result = cuMemsetD8Async(pair.buffer, 7, kBuffer, pair.second);
  pair.overtake(pair.second);
  conclude(result, contents(pair.buffer) == Bytes(kBuffer, 7));
}

// The twin's later kernel starts at the element after the earlier one's last, and needs no order.
CASE_AND_TWIN(dense_kernels_on_one_tensor) {
  const Tensors pair(faulty);
  hold(pair.first);
  OK(pair.torch.fill(pair.first, pair.buffer, 512, kNines));
  pair.conclude_by_order(pair.torch.add(pair.second, pair.out, pair.buffer + (faulty ? 2044 : 2048), 512));
}

// The twin is what PyTorch does to its generator's seed, at a graph's capture and at its replay.
CASE_AND_TWIN(one_kernel_sets_the_same_bytes) {
  const Tensors pair(faulty);
  const int elements = faulty ? 4 : 2;
  hold(pair.first);
  OK(pair.torch.fill(pair.first, pair.buffer, elements, kNines));
  pair.conclude_by_order(pair.torch.fill(pair.second, pair.buffer, elements, kNines));
}

// The twin's kernel ends where the upload starts.
CASE_AND_TWIN(dense_read_after_an_upload_into_the_middle) {
  const Tensors pair(faulty);
  const unsigned char* row = pinned(7);
  hold(pair.first);
  OK(cuMemcpyHtoDAsync(pair.buffer + 2048, row, 256, pair.first));
  pair.conclude_by_order(pair.torch.add(pair.second, pair.out, pair.buffer, faulty ? 513 : 512));
}

CASE_AND_TWIN(upload_into_the_middle_after_a_dense_read) {
  const Tensors pair(faulty);
  const unsigned char* row = pinned(7);
  hold(pair.first);
  OK(pair.torch.add(pair.first, pair.out, pair.buffer, kElements));
  pair.order_unless_faulty();
  pair.conclude_by_order(cuMemcpyHtoDAsync(pair.buffer + 2048, row, 256, pair.second));
}

CASE_AND_TWIN(copy_after_a_foreach_step) {
  const Tensors pair(faulty);
  pair.use_once();
  hold(pair.first);
  OK(pair.torch.add_in_place(pair.first, pair.lists(0), 2, kNines));
  pair.order_unless_faulty();
  const CUresult result = pair.read(pair.second);
  pair.overtake(pair.second);
  conclude(result, contents(pair.out) == pattern(1, 0, 4, 9));
}

// The twin reads a tensor of the second list, which the step only reads too.
CASE_AND_TWIN(kernel_after_a_foreach_step) {
  const Tensors pair(faulty);
  hold(pair.first);
  OK(pair.torch.add_in_place(pair.first, pair.lists(0), 2, kNines));
  const Address in = faulty ? pair.second_weight : pair.step;
  pair.conclude_by_order(pair.torch.add(pair.second, pair.out, in, kElements));
}

// Nothing reads what was never written, so the first use of a block writes it.
CASE_AND_TWIN(copy_after_the_first_use_of_a_block) {
  const Tensors pair(faulty);
  hold(pair.first);
  OK(launch_with(pair.store, pair.first, pair.buffer, kNines));
  pair.order_unless_faulty();
  const CUresult result = pair.read(pair.second);
  pair.overtake(pair.second);
  conclude(result, contents(pair.out) == pattern(1, 0, 4, 9));
}

// The twin's kernel has another row, and may well keep to it.
CASE_AND_TWIN(pointer_to_the_row_that_is_written) {
  const Tensors pair(faulty);
  pair.use_once();
  const std::size_t row = faulty ? 1024 : 2048;
  hold(pair.first);
  OK(cuMemsetD8Async(pair.buffer + 1024, 7, 1024, pair.first));
  const CUresult result = launch_with(pair.store, pair.second, pair.buffer + row, kNines);
  pair.overtake(pair.second);
  Bytes expected = pattern(1, 1024, 1024, 7);
  std::memset(&expected[row], 9, 4);
  conclude(result, contents(pair.buffer) == expected);
}

// The kernel writes a new block many times. No role is learned from that.
CASE(copy_beside_a_later_use_of_a_block) {
  const Tensors pair;
  CUfunction kernel = load_function(kTwoPointers);
  for (int i = 0; i < 20; ++i) {
    end_block(pair.buffer);
    OK(launch_with(kernel, pair.first, make_block(pair.buffer, kBuffer, pair.first), pair.step));
  }
  finish();
  hold(pair.first);
  OK(launch_with(kernel, pair.first, pair.buffer, pair.step));
  const CUresult result = pair.read(pair.second);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 1));
}

// As experts do, each with rows of its own.
CASE(one_kernel_fills_a_new_block_from_two_streams) {
  const Tensors pair;
  hold(pair.first);
  OK(launch_with(pair.store, pair.first, pair.buffer, kNines));
  const CUresult result = launch_with(pair.store, pair.second, pair.buffer + 4, kNines);
  conclude(result, contents(pair.buffer) == pattern(1, 0, 8, 9));
}

// Something that memguard did not see has written the block.
CASE(two_readers_of_a_new_block) {
  const Tensors pair;
  CUfunction load = load_function(kLoad);
  hold(pair.first);
  OK(launch_with(load, pair.first, pair.buffer));
  OK(pair.torch.add(pair.first, pair.second_weight, pair.buffer, kElements));
  const CUresult result = pair.read(pair.second);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 1));
}

// A kernel with a cache's base uses other pages than the first.
CASE(first_page_written_beside_a_kernel) {
  const Tensors pair;
  pair.use_once();
  CUfunction kernel = load_function(kTwoPointers);
  hold(pair.first);
  OK(cuMemsetD8Async(pair.buffer, 7, 512, pair.first));
  const CUresult result = launch_with(kernel, pair.second, pair.out, pair.buffer);
  conclude(result, contents(pair.buffer) == pattern(1, 0, 512, 7));
}

CASE(unused_slots_of_a_foreach_kernel) {
  const Tensors pair;
  pair.use_once();
  const Address freed = filled(0);
  free_device(freed);
  hold(pair.first);
  for (const Address leftover : {pair.out, freed})
    OK(pair.torch.add_in_place(pair.first, pair.lists(leftover), 2, kNines));
  const CUresult result = cuMemsetD8Async(pair.out, 7, kBuffer, pair.second);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 7));
}

// Each struct names the buffer at every launch, and no kernel uses it.
CASE(structs_with_a_buffer_that_is_written) {
  const Tensors pair;
  CUfunction small = load_function(kSmallStruct);
  CUfunction large = load_function(kLargeStruct);
  hold(pair.first);
  OK(cuMemsetD8Async(pair.buffer, 7, kBuffer, pair.first));
  for (int i = 0; i < 20; ++i) {
    OK(launch_with(small, pair.second, 1, View{pair.step, pair.buffer, 0}));
    OK(launch_with(large, pair.second, Operands{{pair.step, pair.buffer}}));
  }
  conclude(CUDA_SUCCESS, contents(pair.buffer) == Bytes(kBuffer, 7));
}

CASE(known_name_with_another_layout) {
  const Tensors pair;
  pair.use_once();
  hold(pair.first);
  OK(cuMemsetD8Async(pair.buffer + 2048, 7, 256, pair.first));
  const CUresult result = pair.torch.unfamiliar_add(pair.second, pair.out, pair.buffer, kElements);
  conclude(result, contents(pair.buffer) == pattern(1, 2048, 256, 7));
}

// Kernels get the base of a paged cache and use its newest page, while the oldest is unmapped.
CASE(sliding_window) {
  const Pair pair;
  CUfunction kernel = load_function(kTwoPointers);
  const Address base = reserve_blocks(2);
  for (const Address page : {base, base + kGranule}) map_block(page);
  hold(pair.first);
  OK(launch_with(kernel, pair.first, pair.out, base));
  unmap_block(base);
  note("result", launch_with(kernel, pair.first, pair.out, base));
  note("waits", take_waits_for_holds());
  finish();
}
