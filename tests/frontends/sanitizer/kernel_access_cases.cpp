// Kernels' own accesses: faults with their twins, and the correct programs that look most like them.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>

#include "tests/support/kernels.h"
#include "tests/support/stream_scene.h"

using namespace memguard::test;

namespace {

constexpr int kWords = 256;
constexpr std::size_t kSize = kWords * sizeof(int);

CUmodule load_kernels() {
  std::stringstream ptx;
  ptx << std::ifstream(std::filesystem::read_symlink("/proc/self/exe").parent_path() / "access_kernels.ptx")
             .rdbuf();
  CUjit_option lines = CU_JIT_GENERATE_LINE_INFO;
  void* wanted = reinterpret_cast<void*>(1);
  CUmodule module = nullptr;
  OK(cuModuleLoadDataEx(&module, ptx.str().c_str(), 1, &lines, &wanted));
  return module;
}

Address words(int value, int count = kWords) {
  const Address address = allocate_device(count * sizeof(int));
  OK(cuMemsetD32(address, value, count));
  finish();
  return address;
}

int word_at(Address address, int index = 0) {
  int value = 0;
  finish();
  OK(cuMemcpyDtoH(&value, address + index * sizeof(int), sizeof value));
  return value;
}

Address table_of(std::vector<Address> pointers) {
  const Address table = allocate_device(pointers.size() * sizeof(Address));
  OK(cuMemcpyHtoD(table, pointers.data(), pointers.size() * sizeof(Address)));
  finish();
  return table;
}

struct Scene {
  Scene() = default;
  Scene(const Scene&) = delete;
  Scene& operator=(const Scene&) = delete;
  ~Scene() { cuStreamDestroy(stream); }

  CUfunction kernel(const char* name) const {
    CUfunction function = nullptr;
    OK(cuModuleGetFunction(&function, module, name));
    return function;
  }
  template <class... Arguments>
  void launch_on(CUstream on, const char* name, unsigned threads, Arguments... arguments) const {
    std::array<void*, sizeof...(Arguments)> list = {&arguments...};
    OK(cuLaunchKernel(kernel(name), 1, 1, 1, threads, 1, 1, 0, on, list.data(), nullptr));
  }
  template <class... Arguments>
  void launch(const char* name, unsigned threads, Arguments... arguments) const {
    launch_on(stream, name, threads, arguments...);
  }

  CUmodule module = load_kernels();
  CUstream stream = new_stream();
};

// Hands out blocks side by side, from its second slot on. All its bytes are nines.
struct Pool {
  Address take(std::size_t size = kSize) {
    const Address block = make_block(next, size, nullptr);
    next += (size + 511) / 512 * 512;
    return block;
  }

  Address base = words(9, 64 * kWords);
  Address next = base + 512;
};

// Three allocations that border each other, all nines.
struct Row {
  Row() {
    while (middle != left + kSize || right != middle + kSize)
      left = std::exchange(middle, std::exchange(right, words(9)));
  }
  void conclude() const {
    note("neighbours", word_at(left, kWords - 1) == 9 && word_at(right) == 9 ? "intact" : "changed");
  }

  Address left = 0;
  Address middle = 0;
  Address right = 0;
};

}  // namespace

CASE_AND_TWIN(write_past_the_end) {
  const Scene scene;
  const Row row;
  scene.launch("fill", kWords, row.middle, faulty ? 3 : 0, 7);
  row.conclude();
  CHECK_EQ(word_at(row.middle, kWords - 1), 7);
}

CASE_AND_TWIN(index_minus_one) {
  const Scene scene;
  const Row row;
  scene.launch("fill", 1, row.middle, faulty ? -1 : 0, 7);
  row.conclude();
}

CASE_AND_TWIN(read_into_padding) {
  const Scene scene;
  Pool pool;
  const Address in = pool.take(1000);
  scene.launch("add_one", faulty ? kWords : 250, pool.take(), in, 0);
  finish();
}

CASE_AND_TWIN(atomic_far_away) {
  const Scene scene;
  Pool pool;
  scene.launch("count", 1, pool.take(), faulty ? 2000 : 20);
  finish();
}

CASE_AND_TWIN(pointer_in_a_large_struct) {
  const Scene scene;
  Pool pool;
  const std::array<Address, 7> operands = {pool.take(), 0, 0, 0, 0, 0, pool.take(faulty ? kSize - 4 : kSize)};
  scene.launch("add_one_in_struct", kWords, operands);
  finish();
}

CASE_AND_TWIN(in_an_allocations_slack) {
  const Scene scene;
  scene.launch("fill", faulty ? 251 : 250, words(0, 250), 0, 7);
  finish();
}

CASE_AND_TWIN(stream_ordered) {
  const Scene scene;
  CUdeviceptr memory = 0;
  OK(cuMemAllocAsync(&memory, 1000, scene.stream));
  scene.launch("fill", faulty ? 251 : 250, memory, 0, 7);
  OK(cuMemFreeAsync(memory, scene.stream));
  finish();
}

CASE_AND_TWIN(managed) {
  const Scene scene;
  CUdeviceptr memory = 0;
  OK(cuMemAllocManaged(&memory, 1000, CU_MEM_ATTACH_GLOBAL));
  scene.launch("fill", faulty ? 251 : 250, memory, 0, 7);
  finish();
}

CASE_AND_TWIN(past_the_last_row) {
  const Scene scene;
  CUdeviceptr rows = 0;
  std::size_t pitch = 0;
  OK(cuMemAllocPitch(&rows, &pitch, 100, 3, 4));
  scene.launch("fill", 25, rows, static_cast<int>((faulty ? 3 : 2) * pitch / sizeof(int)), 7);
  finish();
}

CASE_AND_TWIN(into_the_next_given_block) {
  const Scene scene;
  const Row row;
  scene.launch("blur", kWords, row.right, row.middle, kWords, faulty ? 0 : 1);
  CHECK_EQ(word_at(row.right, kWords - 1), 1);
}

CASE_AND_TWIN(four_instructions_of_one_line) {
  const Scene scene;
  Pool pool;
  const Address in = pool.take(faulty ? 4 : 40);
  scene.launch("sum_of_four", 1, pool.take(), in);
  finish();
}

CASE_AND_TWIN(two_faulty_lines) {
  const Scene scene;
  Pool pool;
  const Address first = pool.take(8);
  scene.launch("two_lines", 1, first, pool.take(8), faulty ? 2 : 1);
  finish();
}

CASE_AND_TWIN(at_the_thousandth_launch) {
  const Scene scene;
  Pool pool;
  const Address block = pool.take(8);
  for (int i = 1; i <= 1000; ++i) scene.launch("fill", 1, block, faulty && i == 1000 ? 2 : 1, i);
  finish();
}

// By the time that the launch has run, its block has ended, and another has the bytes that it has strayed
// into.
CASE_AND_TWIN(blocks_change_before_it_runs) {
  const Scene scene;
  Pool pool;
  const Address block = pool.take(8);
  const Address out = pool.take();
  scene.launch("fill", 1, out, 0, 0);
  const Address table = table_of({block});
  hold(scene.stream);
  scene.launch("gather", 1, out, table, faulty ? 2 : 1);
  end_block(block);
  make_block(block + 8, 8, nullptr);
  finish();
}

CASE_AND_TWIN(freed_block_in_a_table) {
  const Scene scene;
  Pool pool;
  const Address block = pool.take();
  const Address table = table_of({block});
  if (faulty) end_block(block);
  scene.launch("gather", 1, pool.take(), table, 5);
  finish();
}

CASE_AND_TWIN(freed_allocation_in_a_table) {
  const Scene scene;
  const Row row;
  const Address table = table_of({row.middle});
  if (faulty) free_device(row.middle);
  scene.launch("gather", 1, row.left, table, 5);
  finish();
}

CASE_AND_TWIN(offset_wraps) {
  const Scene scene;
  constexpr int kStride = 1 << 20;
  constexpr int kRow = 2050;
  const Address out = reserve_blocks(2 * 1026) + 1026 * kGranule;
  for (const Address page : {out, out + std::size_t{kRow} * kStride}) map_block(page);
  scene.launch("mark_row", 1, out, kRow, kStride, faulty ? 0 : 1);
  note("error", cuCtxSynchronize());
  end_process_after_case();
}

CASE_AND_TWIN(into_a_hole) {
  const Scene scene;
  const Address pages = reserve_blocks(2);
  map_block(pages);
  scene.launch("fill", 8, pages, static_cast<int>(kGranule / sizeof(int)) - (faulty ? 4 : 8), 7);
  note("error", cuCtxSynchronize());
  end_process_after_case();
}

CASE_AND_TWIN(nobody_waits) {
  const Scene scene;
  Pool pool;
  scene.launch_on(nullptr, "fill", 1, pool.take(8), faulty ? 2 : 1, 7);
}

CASE_AND_TWIN(before_a_reset) {
  Scene scene;
  Pool pool;
  scene.launch("fill", 1, pool.take(8), faulty ? 2 : 1, 7);
  reset_device();
  scene.stream = nullptr;
  const Scene next;
  next.launch("fill", 1, words(0, 2), 1, 7);
  finish();
}

// As the pytest plugin does after each test.
CASE_AND_TWIN(before_the_log_is_read) {
  const Scene scene;
  Pool pool;
  scene.launch("fill", 1, pool.take(8), faulty ? 2 : 1, 7);
  const auto flush = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "memguard_flush_log"));
  std::stringstream log;
  if (flush != nullptr) log << std::ifstream(flush()).rdbuf();
  note("logged", log.str().find("kernel-overrun") != std::string::npos ? 1 : 0);
  _exit(0);
}

CASE_AND_TWIN(on_a_hundred_streams) {
  const Scene scene;
  Pool pool;
  for (int i = 0; i < 100; ++i)
    scene.launch_on(new_stream(), "fill", 1, pool.take(8), faulty && i == 3 ? 2 : 1, 7);
  finish();
}

CASE_AND_TWIN(in_a_graph) {
  const Scene scene;
  Pool pool;
  const Address large = pool.take();
  const Address small = pool.take(8);
  begin_capture(scene.stream);
  scene.launch("fill", kWords, large, 0, 1);
  scene.launch("fill", faulty ? 3 : 2, small, 0, 2);
  scene.launch("fill", kWords, large, 0, 3);
  CUgraphExec graph = instantiate(end_capture(scene.stream));
  for (int i = 0; i < 2; ++i) {
    OK(cuGraphLaunch(graph, scene.stream));
    finish();
  }
  CHECK_EQ(word_at(large), 3);
}

// The second block has the first one's address, and is larger.
CASE_AND_TWIN(by_the_bounds_at_the_capture) {
  const Scene scene;
  const Pool pool;
  begin_capture(scene.stream);
  for (const int count : {2, 100}) {
    scene.launch("fill", faulty && count == 2 ? 3 : count,
                 make_block(pool.next, count * sizeof(int), scene.stream), 0, count);
    end_block(pool.next);
  }
  OK(run_capture(scene.stream));
}

// It runs into a block that the other node of the same kernel is given.
CASE_AND_TWIN(in_a_forked_graph) {
  const Scene scene;
  Pool pool;
  CUstream side = new_stream();
  const std::array blocks = {pool.take(512), pool.take(100)};
  begin_capture(scene.stream);
  order(scene.stream, side);
  scene.launch("fill", faulty ? 129 : 128, blocks[0], 0, 1);
  scene.launch_on(side, "fill", 25, blocks[1], 0, 2);
  order(side, scene.stream);
  OK(run_capture(scene.stream));
}

// Its graph is gone by the launch, as with PyTorch. The driver goes on naming the nodes of the first.
CASE_AND_TWIN(in_an_updated_graph) {
  const Scene scene;
  Pool pool;
  CUgraphExec executable = nullptr;
  for (const std::size_t size : {400U, faulty ? 396U : 400U}) {
    begin_capture(scene.stream);
    scene.launch("fill", 2, pool.take(8), 0, 1);
    scene.launch("fill", 100, pool.take(size), 0, 2);
    CUgraph graph = end_capture(scene.stream);
    CUgraphExecUpdateResultInfo result{};
    OK(executable == nullptr ? cuGraphInstantiate(&executable, graph, 0)
                             : cuGraphExecUpdate(executable, graph, &result));
    OK(cuGraphDestroy(graph));
    OK(cuGraphLaunch(executable, scene.stream));
  }
  finish();
}

CASE_AND_TWIN(in_a_child_graph) {
  const Scene scene;
  Pool pool;
  CUgraph graph = nullptr;
  OK(cuGraphCreate(&graph, 0));
  for (const std::size_t size : {faulty ? 396U : 400U, 400U}) {
    begin_capture(scene.stream);
    scene.launch("fill", 100, pool.take(size), 0, 2);
    CUgraphNode node = nullptr;
    OK(cuGraphAddChildGraphNode(&node, graph, nullptr, 0, end_capture(scene.stream)));
  }
  OK(cuGraphLaunch(instantiate(graph), scene.stream));
  finish();
}

CASE_AND_TWIN(in_an_updated_node) {
  const Scene scene;
  Pool pool;
  Address block = pool.take();
  int first = 0;
  std::array<void*, 3> list = {&block, &first, &first};
  const CUDA_KERNEL_NODE_PARAMS parameters{scene.kernel("fill"), 1, 1, 1, 100, 1, 1, 0, list.data()};
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  CUgraphExec executable = nullptr;
  OK(cuGraphCreate(&graph, 0));
  OK(cuGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
  OK(cuGraphInstantiate(&executable, graph, 0));
  OK(cuGraphLaunch(executable, scene.stream));
  block = pool.take(faulty ? 396 : 400);
  OK(cuGraphExecKernelNodeSetParams(executable, node, &parameters));
  OK(cuGraphLaunch(executable, scene.stream));
  finish();
}

CASE_AND_TWIN(unwritten_allocation) {
  const Scene scene;
  const Address out = words(0);
  const Address in = allocate_device(kSize);
  scene.launch("fill", faulty ? 200 : kWords, in, 0, 6);
  scene.launch("add_one", kWords, out, in, 0);
  CHECK_EQ(word_at(out, 199), 7);
}

CASE_AND_TWIN(counter_not_zeroed) {
  const Scene scene;
  CUdeviceptr counter = 0;
  OK(cuMemAllocAsync(&counter, 64, scene.stream));
  if (!faulty) OK(cuMemsetD8Async(counter, 0, 64, scene.stream));
  scene.launch("count", 8, counter, 1);
  finish();
}

// The copies are not blamed, and the kernel that uses their result is.
CASE_AND_TWIN(unwritten_and_copied) {
  const Scene scene;
  const std::array copies = {words(0), words(0)};
  const Address out = words(0);
  const Address in = faulty ? allocate_device(kSize) : words(1);
  scene.launch("copy_words", kWords, copies[0], in);
  scene.launch("copy_halves", 2 * kWords, copies[1], copies[0]);
  scene.launch("add_one", kWords, out, copies[1], 0);
  finish();
}

CASE(the_fill_by_chance) {
  const Scene scene;
  const Address in = words(5, 1 << 16);
  OK(cuMemsetD32(in + 400, 0x7ffd7ffb, 1));
  const Address out = words(0);
  scene.launch("add_one", kWords, out, in, 0);
  note("word", word_at(out, 100));
}

CASE(joins_two_neighbours) {
  const Scene scene;
  const Row row;
  const Address out = words(0, kWords + 4);
  scene.launch("join", kWords + 4, out, row.left, row.middle, kWords);
  note("word", word_at(out, kWords + 3));
}

CASE(ping_pong) {
  const Scene scene;
  const Row row;
  scene.launch("ping_pong", kWords, row.left, row.middle, 4);
  note("word", word_at(row.left));
}

// All border a given block. There are more of them than a sheet has room for, in the second launch.
CASE(neighbours_through_a_table) {
  const Scene scene;
  Pool pool;
  const Address out = pool.take(512);
  std::vector<Address> blocks;
  for (const unsigned count : {3U, 60U}) {
    while (blocks.size() < count) blocks.push_back(pool.take(512));
    scene.launch("gather", count, out, table_of(blocks), 127);
  }
  note("word", word_at(out, 59));
}

CASE(constants_and_variables) {
  const Scene scene;
  const Row row;
  CUdeviceptr constant = 0;
  OK(cuModuleGetGlobal(&constant, nullptr, scene.module, "g_constant"));
  OK(cuMemcpyHtoD(constant, &row.right, sizeof row.right));
  finish();
  scene.launch("use_variables", 1, row.middle);
  note("word", word_at(row.middle));
}

CASE(pointers_beside_their_blocks) {
  const Scene scene;
  Pool pool;
  const std::array blocks = {pool.take(), pool.take(), pool.take(1000)};
  scene.launch("fill", kWords, blocks[1] - sizeof(int), 1, 3);
  scene.launch("sum_backwards", 250, blocks[1], blocks[2] + 1000);
  note("word", word_at(blocks[1], 249) + word_at(blocks[1], 250));
}

CASE(offsets_into_an_arena) {
  const Scene scene;
  Pool pool;
  make_block(pool.base, 512, nullptr);
  const Address second = pool.take();
  scene.launch("fill", 128 + kWords, pool.base, 0, 4);
  note("word", word_at(second, kWords - 1));
}

CASE(paged_cache_grows_under_a_graph) {
  const Scene scene;
  const Address pages = reserve_blocks(2);
  map_block(pages);
  begin_capture(scene.stream);
  scene.launch("fill", 8, pages, static_cast<int>(kGranule / sizeof(int)) - 4, 7);
  CUgraphExec graph = instantiate(end_capture(scene.stream));
  map_block(pages + kGranule);
  OK(cuGraphLaunch(graph, scene.stream));
  note("word", word_at(pages + kGranule, 3));
}

// Neither a patch nor a fill may wait for the kernel that runs, which waits for the later one.
CASE(kernel_waits_for_another_modules) {
  const Scene waiting;
  const Scene ringing;
  const Address flag = words(0, 1);
  const Address out = words(0, 1);
  ringing.kernel("fill");
  waiting.launch("await_flag", 1, flag, out);
  allocate_device(kSize);
  ringing.launch("fill", 1, flag, 0, 1);
  note("word", word_at(out));
}

// No fill may land after the program has written the memory, from whichever stream.
CASE(written_while_other_work_is_queued) {
  const Scene scene;
  CUstream other = new_stream();
  scene.launch("fill", 1, words(0), 0, 0);
  finish();
  hold(scene.stream);
  const Address memory = allocate_device(kSize);
  scene.launch_on(other, "fill", kWords, memory, 0, 5);
  OK(cuStreamSynchronize(other));
  note("word", word_at(memory, kWords - 1));
}

CASE(sizes_and_pitches_are_the_drivers) {
  CUdeviceptr address = 0;
  std::size_t size = 0;
  const Row row;
  OK(cuMemGetAddressRange(&address, &size, row.middle + 5));
  CHECK_EQ(address, row.middle);
  note("size", static_cast<long long>(size));
  OK(cuMemAllocPitch(&address, &size, 100, 3, 4));
  note("pitch", static_cast<long long>(size));
  note("alignment", static_cast<long long>(allocate_device(4 << 20) % kGranule));
}

CASE(threads_and_modules) {
  const CUcontext context = use_device(0);
  std::array<int, 4> sums{};
  std::vector<std::jthread> threads;
  threads.reserve(sums.size());
  for (int& sum : sums) {
    threads.emplace_back([&sum, context] {
      OK(cuCtxSetCurrent(context));
      for (int round = 0; round < 5; ++round) {
        const Scene scene;
        const Address counter = allocate_device(8);
        scene.launch("fill", 2, counter, 0, 0);
        for (int i = 0; i < 20; ++i) scene.launch("count", 2, counter, 1);
        sum += word_at(counter, 1);
        free_device(counter);
        OK(cuModuleUnload(scene.module));
      }
    });
  }
  threads.clear();
  note("word", sums[0] + sums[1] + sums[2] + sums[3]);
}
