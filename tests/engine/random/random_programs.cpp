// Random programs on several streams. Each ends by comparing its memory with what its calls would leave if
// they ran one by one, in the order of their issue. Every call must succeed.
//
//   racy          copies, fills and kernels with known roles, on device memory, blocks and pinned memory,
//                 with nothing to order them
//   ordered       the same programs, with the waits that they need and no others; some are kernels' flags
//   correct       ordered too, with more kinds of memory and kernels, graphs, frees, two contexts and
//                 helper threads
//   late_memory   the same, and captured fills whose memory is mapped or given rights only afterwards
//   concurrent    correct programs, several at a time
//
// RANDOM_SEED and RANDOM_PROGRAMS choose the sequence and its length.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <future>
#include <map>
#include <string>

#include "tests/engine/random/stream_order.h"
#include "tests/support/kernels.h"

namespace memguard::test {
namespace {

constexpr std::size_t kSteps = 40;
constexpr std::size_t kThreads = 3;
constexpr useconds_t kPause = 2000;

using Counts = std::map<std::string, long long>;

struct Style {
  Ordering ordering = Ordering::kAnyWay;
  bool varied = false;  // more than what has known bytes
  bool late_memory = false;
};

enum class Memory { kPlain, kPinned, kPageable, kManaged, kPool, kMapped, kBlock };

struct Buffer {
  Memory memory;
  CUcontext context;  // that made it
  Address address = 0;
  std::array<std::uint8_t, kBufferSize> expected{};

  bool on_host() const { return memory == Memory::kPinned || memory == Memory::kPageable; }
  bool serves(const Lane& lane) const {
    return (memory != Memory::kPlain && memory != Memory::kManaged && memory != Memory::kBlock) ||
           lane.context == context;
  }
  std::uint8_t* expected_row(const Side& side, std::size_t row) {
    return &expected[side.row(row, 0) - address];
  }
};

struct Operation {
  Uses uses;
  std::function<CUresult(CUstream)> send;  // with a null stream, the blocking call
  std::function<void()> expect = [] {};
  bool has_pinned = false;
  bool has_pageable = false;
  bool within_host = false;
};

Use use_of(const Buffer& buffer, const Side& side, const Extent& extent, bool writes) {
  Use use{buffer.address, writes, {}};
  const auto row_bytes = ~use.bytes >> (kBufferSize - extent.width);
  for (std::size_t row = 0; row < extent.height; ++row)
    use.bytes |= row_bytes << (side.row(row, 0) - buffer.address);
  return use;
}

Operation fill(Buffer& to, const Side& side, const Extent& extent, std::uint32_t value, std::size_t element) {
  const auto send = [=](CUstream stream) {
    if (extent.height > 1 || element != sizeof value) return fill_2d(side, extent, value, element, stream);
    const std::size_t words = extent.width / sizeof value;
    return stream ? cuMemsetD32Async(side.base, value, words, stream) : cuMemsetD32(side.base, value, words);
  };
  const auto expect = [=, &to] {
    for (std::size_t row = 0; row < extent.height; ++row) {
      for (std::size_t at = 0; at < extent.width; at += element)
        std::memcpy(to.expected_row(side, row) + at, &value, element);
    }
  };
  return {{use_of(to, side, extent, true)}, send, expect, to.memory == Memory::kPinned};
}

class Program {
 public:
  Program(const Contexts& contexts, const Style& style, std::uint64_t seed, Counts& counts)
      : contexts_(contexts),
        style_(style),
        counts_(counts),
        dice_(seed),
        order_(contexts, style.ordering, ~seed) {
    for (CUcontext context : contexts.list) {
      for (const Memory memory : {Memory::kPlain, Memory::kPlain, Memory::kPinned})
        buffers_.push_back({memory, context});
    }
    const auto more = style.varied ? std::vector{Memory::kPageable, Memory::kManaged, Memory::kPool,
                                                 Memory::kPool, Memory::kMapped}
                                   : std::vector{Memory::kPinned};
    for (const Memory memory : more) buffers_.push_back({memory, contexts.list[0]});
    // The blocks lie side by side, and keep their places.
    OK(cuCtxSetCurrent(contexts.list[0]));
    arena_ = allocate_device(2 * kBufferSize);
    for (const Address place : {arena_, arena_ + kBufferSize})
      buffers_.push_back({Memory::kBlock, contexts.list[0], place});
    for (Buffer& buffer : buffers_) {
      allocate(buffer, order_.lanes[0]);
      for (std::uint8_t& byte : buffer.expected) byte = dice_.between(0, 255);
      if (buffer.on_host()) {
        std::memcpy(pointer(buffer.address), buffer.expected.data(), kBufferSize);
      } else {
        write_device(buffer.address, buffer.expected.data(), kBufferSize);
      }
    }
  }

  // Whether it ends with the right bytes.
  bool run() {
    hold(any_lane());
    for (std::size_t i = 0; i < kSteps; ++i) step(any_lane());
    release_holds();
    order_.finish_all();
    for (CUgraphExec executable : executables_) OK(cuGraphExecDestroy(executable));
    counts_["conflicts"] += static_cast<long long>(order_.unordered);
    for (std::size_t way = 0; way < kWayNames.size(); ++way)
      counts_[kWayNames[way]] += static_cast<long long>(order_.ways_used[way]);
    const bool right = std::all_of(buffers_.begin(), buffers_.end(), is_as_expected);
    for (Buffer& buffer : buffers_) release(buffer, order_.lanes[0]);
    order_.finish_all();
    free_device(arena_);
    return right;
  }

 private:
  static bool is_as_expected(const Buffer& buffer) {
    decltype(buffer.expected) actual{};
    OK(cuCtxSetCurrent(buffer.context));
    if (buffer.on_host()) {
      std::memcpy(actual.data(), pointer(buffer.address), kBufferSize);
    } else {
      read_device(actual.data(), buffer.address, kBufferSize);
    }
    return actual == buffer.expected;
  }

  void step(Lane& lane) {
    if (dice_.one_in(15)) hold(lane);
    if (dice_.one_in(5)) return issue(lane, kernel_with_roles(lane), false);
    switch (style_.varied ? dice_.between(0, 9) : 0) {
      case 9:
        return replace(lane);
      case 8:
        return run_graph(lane);
      case 7:
        return write_by_cpu();
      case 6:
      case 5:
        return issue(lane, kernel(lane), false);
      default:
        const bool blocking = lane.kind == Lane::Kind::kLegacy && dice_.one_in(4);
        return issue(lane, copy_or_fill(lane, true), blocking);
    }
  }

  template <typename Item, typename Predicate>
  Item& any_of(std::vector<Item>& items, Predicate suits) {
    for (;;) {
      Item& item = items[dice_.between(0, items.size() - 1)];
      if (suits(item)) return item;
    }
  }

  Lane& any_lane() { return order_.lanes[dice_.between(0, order_.lanes.size() - 1)]; }

  // One that the GPU can reach from this lane.
  Buffer& any_buffer(const Lane& lane) {
    return any_of(buffers_, [&](const Buffer& buffer) {
      return buffer.serves(lane) && buffer.memory != Memory::kPageable && &buffer != unusable_;
    });
  }

  std::uint32_t any_word() { return dice_.between(0, UINT32_MAX); }

  // A write of up to 8 bytes may be a flag that the CPU polls, after which memguard takes its stream for
  // waited for.
  Extent any_extent(std::size_t element) {
    const std::size_t fewest = style_.varied ? 1 : 8 / element + 1;
    if (dice_.one_in(2)) return {dice_.between(fewest, kBufferSize / 2 / element) * element};
    const std::size_t rows = dice_.between(2, 8);
    return {dice_.between((fewest + rows - 1) / rows, 64 / element) * element, rows};
  }

  // Rows of different operations often interleave without sharing a byte.
  Side place(const Buffer& buffer, const Extent& extent, std::size_t element) {
    const std::size_t pitch =
        extent.height == 1 ? extent.width : extent.width + dice_.between(0, 128 / element) * element;
    const std::size_t span = (extent.height - 1) * pitch + extent.width;
    const Address base = buffer.address + dice_.between(0, (kBufferSize - span) / element) * element;
    return buffer.on_host() ? on_host(base, pitch) : on_device(base, pitch);
  }

  Operation copy_or_fill(const Lane& lane, bool with_pageable) {
    Buffer* to = &any_buffer(lane);
    if (dice_.one_in(3)) {
      ++counts_["fills"];
      const std::size_t element = std::size_t{1} << dice_.between(0, 2);
      const Extent extent = any_extent(element);
      const Side side = place(*to, extent, element);
      return fill(*to, side, extent, any_word(), element);
    }
    ++counts_["copies"];
    // A copy within the host waits for its stream, so few are made.
    Buffer* from = &any_of(buffers_, [&](const Buffer& buffer) {
      return &buffer != to && &buffer != unusable_ && buffer.serves(lane) &&
             (with_pageable || buffer.memory != Memory::kPageable) &&
             (!buffer.on_host() || !to->on_host() || dice_.one_in(8));
    });
    if (dice_.one_in(2)) std::swap(to, from);
    Extent extent = any_extent(1);
    // A GPU may read a small linear upload's pinned source early, if only the legacy stream's rule holds it
    // back.
    while (setting("RANDOM_NO_LINEAR_UPLOADS", 0) != 0 && extent.height == 1 &&
           from->memory == Memory::kPinned && !to->on_host())
      extent = any_extent(1);
    const Copy copy{place(*to, extent, 1), place(*from, extent, 1), extent};
    const auto has = [&](Memory memory) { return to->memory == memory || from->memory == memory; };
    const auto send = [=](CUstream stream) {
      return extent.height > 1 ? copy_2d_unaligned(copy, stream) : copy_1d(copy, stream);
    };
    const auto expect = [=] {
      for (std::size_t row = 0; row < extent.height; ++row)
        std::memcpy(to->expected_row(copy.to, row), from->expected_row(copy.from, row), extent.width);
    };
    return {{use_of(*to, copy.to, extent, true), use_of(*from, copy.from, extent, false)},
            send,
            expect,
            has(Memory::kPinned),
            has(Memory::kPageable),
            to->on_host() && from->on_host()};
  }

  // For its order, a kernel counts as writing all of each buffer that it is given.
  Operation kernel(const Lane& lane) {
    ++counts_["kernels"];
    const Kernels& kernels = contexts_.kernels.at(lane.context);
    Buffer& buffer = any_buffer(lane);
    const std::size_t offset = dice_.between(0, kBufferSize / 4 - 1) * 4;
    const CUdeviceptr word = buffer.address + offset;
    const std::uint32_t value = any_word();
    Operation operation{{{buffer.address, true}}, {}};
    switch (dice_.between(0, 3)) {
      case 0:
        operation.uses.push_back({any_buffer(lane).address, true});
        operation.send = [=, other = operation.uses[1].buffer](CUstream stream) {
          return launch_with(kernels.two_pointers, stream, word, other);
        };
        break;
      case 1:
        operation.send = [=](CUstream stream) {
          return launch_with(kernels.small_struct, stream, value, View{word, 4, 1});
        };
        break;
      case 2:
        operation.send = [=, leftover = last_freed_](CUstream stream) {
          return launch_with(kernels.large_struct, stream, Operands{{word, value, leftover}});
        };
        break;
      default:
        operation.send = [=](CUstream stream) { return launch_with(kernels.store, stream, word, value); };
        operation.expect = [=, &buffer] { std::memcpy(&buffer.expected[offset], &value, sizeof value); };
    }
    return operation;
  }

  // These use only the bytes that their roles and counts say. A fill stores only its first element.
  Operation kernel_with_roles(const Lane& lane) {
    ++counts_["kernels_with_roles"];
    const TorchKernels& torch = contexts_.kernels.at(lane.context).torch;
    const auto any_tensor = [&]() -> Buffer& {
      return any_of(buffers_, [&](const Buffer& buffer) {
        return buffer.serves(lane) && !buffer.on_host() && &buffer != unusable_;
      });
    };
    const int count = static_cast<int>(dice_.between(3, 128));
    const Extent extent{4 * static_cast<std::size_t>(count)};
    Buffer& to = any_tensor();
    const Side out = place(to, extent, 4);
    if (dice_.one_in(2)) {
      const std::uint32_t value = any_word();
      return {{use_of(to, out, extent, true)},
              [=, &torch](CUstream stream) { return torch.fill(stream, out.base, count, value); },
              [=, &to] { std::memcpy(to.expected_row(out, 0), &value, sizeof value); }};
    }
    const Buffer& from = any_tensor();
    const Side in = place(from, extent, 4);
    return {{use_of(to, out, extent, true), use_of(from, in, extent, false)},
            [=, &torch](CUstream stream) { return torch.add(stream, out.base, in.base, count); }};
  }

  // A racy program's stream stays behind until something waits. A correct program waits at every turn, so
  // its streams only pause, which varies what is pending and decides nothing.
  void hold(const Lane& lane) const {
    OK(cuCtxSetCurrent(lane.context));
    if (style_.ordering == Ordering::kNone) return test::hold(lane.stream);
    OK(cuLaunchHostFunc(
        lane.stream, [](void*) { usleep(kPause); }, nullptr));
  }

  void issue(Lane& lane, const Operation& operation, bool blocking) {
    // The driver may touch pageable memory at any time from the call on.
    if (operation.has_pageable) order_.before_cpu(operation.uses);
    order_.before(lane, operation.uses);
    if ((blocking && operation.has_pinned) || operation.within_host) release_holds();
    const auto send = [&] { return operation.send(blocking ? nullptr : lane.stream); };
    if (style_.varied && lane.stream != CU_STREAM_PER_THREAD && dice_.one_in(8)) {
      ++counts_["calls_by_helpers"];
      OK(std::async(std::launch::async, [&] {
           OK(cuCtxSetCurrent(lane.context));
           return send();
         }).get());
    } else {
      OK(send());
    }
    if (blocking && operation.has_pinned) order_.finished(lane);
    operation.expect();
  }

  void write_by_cpu() {
    ++counts_["cpu_writes"];
    Buffer& buffer = any_of(buffers_, [](const Buffer& candidate) { return candidate.on_host(); });
    const Extent extent{dice_.between(1, 200)};
    const Side side = place(buffer, extent, 1);
    const int value = static_cast<int>(dice_.between(0, 255));
    order_.before_cpu({use_of(buffer, side, extent, true)});
    std::memset(pointer(side.base), value, extent.width);
    std::memset(buffer.expected_row(side, 0), value, extent.width);
  }

  Operation whole_fill(Buffer& buffer) {
    return fill(buffer, on_device(buffer.address, kBufferSize), {kBufferSize}, any_word(), 4);
  }

  void allocate(Buffer& buffer, Lane& lane) {
    OK(cuCtxSetCurrent(buffer.memory == Memory::kPool ? lane.context : buffer.context));
    CUdeviceptr address = 0;
    void* host = nullptr;
    switch (buffer.memory) {
      case Memory::kPlain:
        address = allocate_device(kBufferSize);
        break;
      case Memory::kPinned:
        OK(cuMemHostAlloc(&host, kBufferSize, CU_MEMHOSTALLOC_PORTABLE));
        break;
      case Memory::kPageable:
        host = std::malloc(kBufferSize);
        break;
      case Memory::kManaged:
        OK(cuMemAllocManaged(&address, kBufferSize, CU_MEM_ATTACH_GLOBAL));
        break;
      case Memory::kPool:
        OK(cuMemAllocAsync(&address, kBufferSize, lane.stream));
        break;
      case Memory::kMapped:
        address = reserve_blocks(1);
        map_block(address);
        break;
      case Memory::kBlock:
        ++counts_["blocks"];
        address = make_block(buffer.address, kBufferSize, lane.stream);
        break;
    }
    buffer.address = host != nullptr ? address_of(host) : address;
  }

  void release(const Buffer& buffer, Lane& lane) {
    // Its uses are not forgotten, so the next block in its place is ordered after them.
    if (buffer.memory == Memory::kBlock) return end_block(buffer.address);
    const Uses all{{buffer.address, true}};
    if (buffer.memory == Memory::kPool) {
      order_.before(lane, all);
    } else if (buffer.memory != Memory::kPlain) {  // whose free waits by itself
      order_.before_cpu(all);
    }
    switch (buffer.memory) {
      case Memory::kPlain:
      case Memory::kManaged:
        free_device(buffer.address);
        break;
      case Memory::kPinned:
        OK(cuMemFreeHost(pointer(buffer.address)));
        break;
      case Memory::kPageable:
        std::free(pointer(buffer.address));
        break;
      case Memory::kPool:
        OK(cuMemFreeAsync(buffer.address, lane.stream));
        break;
      case Memory::kMapped:
        unmap_block(buffer.address);
        OK(cuMemAddressFree(buffer.address, kGranule));
        break;
      case Memory::kBlock:
        break;
    }
    order_.forget(buffer.address);
    last_freed_ = buffer.address;
  }

  // The new buffer often has the old one's address.
  void replace(Lane& lane) {
    ++counts_["frees"];
    Buffer& buffer = any_buffer(lane);
    release(buffer, dice_.one_in(2) ? lane : any_lane());
    allocate(buffer, lane);
    issue(lane, whole_fill(buffer), false);
  }

  // A chain of operations, which hops between two streams.
  CUgraph capture(const Lane& lane, const std::vector<Operation>& operations) {
    const auto can_capture = [&](const Lane& other) {
      return other.kind == Lane::Kind::kNonBlocking && other.context == lane.context;
    };
    CUstream origin = any_of(order_.lanes, can_capture).stream;
    CUstream current = origin;
    CUevent event = nullptr;
    const auto hop = [&](CUstream next) {
      if (next == current) return;
      OK(cuEventRecord(event, current));
      OK(cuStreamWaitEvent(next, event, 0));
      current = next;
    };
    OK(cuCtxSetCurrent(lane.context));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    // The global mode forbids what other threads' programs do.
    const std::size_t strictest = style_.ordering == Ordering::kAnyWay ? CU_STREAM_CAPTURE_MODE_GLOBAL
                                                                       : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    OK(cuStreamBeginCapture(
        origin, static_cast<CUstreamCaptureMode>(dice_.between(strictest, CU_STREAM_CAPTURE_MODE_RELAXED))));
    for (const Operation& operation : operations) {
      hop(any_of(order_.lanes, can_capture).stream);
      OK(operation.send(current));
    }
    hop(origin);
    CUgraph graph = end_capture(origin);
    OK(cuEventDestroy(event));
    return graph;
  }

  void run_graph(const Lane& lane) {
    ++counts_["graphs"];
    std::vector<Operation> operations;
    const bool late = style_.late_memory && dice_.one_in(2);
    const bool only_rights_are_late = dice_.one_in(2);
    if (late) {
      // Only a fill can be captured before its memory is there.
      ++counts_[only_rights_are_late ? "late_rights" : "late_mappings"];
      unusable_ = &any_of(buffers_, [](const Buffer& buffer) { return buffer.memory == Memory::kMapped; });
      order_.before_cpu({{unusable_->address, true}});
      unmap_block(unusable_->address);
      if (only_rights_are_late) map_block(unusable_->address, CU_MEM_ACCESS_FLAGS_PROT_NONE);
      operations.push_back(whole_fill(*unusable_));
    }
    for (std::size_t count = dice_.between(1, 3); count > 0; --count)
      operations.push_back(dice_.one_in(2)   ? copy_or_fill(lane, false)
                           : dice_.one_in(2) ? kernel(lane)
                                             : kernel_with_roles(lane));
    CUgraph graph = capture(lane, operations);
    if (late && only_rights_are_late)
      OK(set_access(unusable_->address, kGranule, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    if (late && !only_rights_are_late) map_block(unusable_->address);
    unusable_ = nullptr;

    CUgraphExec executable = instantiate(graph);
    Operation launch{{},
                     [=](CUstream stream) { return cuGraphLaunch(executable, stream); },
                     [&] {
                       for (const Operation& operation : operations) operation.expect();
                     }};
    for (const Operation& operation : operations)
      launch.uses.insert(launch.uses.end(), operation.uses.begin(), operation.uses.end());
    for (std::size_t count = dice_.between(1, 2); count > 0; --count)
      issue(any_of(order_.lanes, [&](const Lane& other) { return other.context == lane.context; }), launch,
            false);
    // With two contexts, driver 580 now and then gives a destroyed graph's queued kernels the arguments of a
    // later one's.
    if (contexts_.list.size() > 1) return executables_.push_back(executable);
    OK(cuGraphExecDestroy(executable));
  }

  const Contexts& contexts_;
  Style style_;
  Counts& counts_;
  Dice dice_;
  StreamOrder order_;
  std::vector<Buffer> buffers_;
  std::vector<CUgraphExec> executables_;
  Buffer* unusable_ = nullptr;  // while its memory is still to come
  Address arena_ = 0;
  Address last_freed_ = 0;
};

// Runs every `stride`th program of the sequence.
Counts run_programs(const Contexts& contexts, const Style& style, std::size_t first = 0,
                    std::size_t stride = 1) {
  Counts counts{{"wrong", 0}};
  for (std::size_t number = first; number < setting("RANDOM_PROGRAMS", 100); number += stride) {
    try {
      const bool right = Program(contexts, style, setting("RANDOM_SEED", 1) << 32 | number, counts).run();
      if (!right && ++counts["wrong"] <= 5) std::printf("program %zu ends with wrong bytes\n", number);
    } catch (...) {
      std::printf("in program %zu\n", number);
      throw;
    }
    ++counts["programs"];
  }
  return counts;
}

void note_all(const Counts& counts) {
  for (const auto& [key, count] : counts) note(key.c_str(), count);
}

}  // namespace

CASE(racy) { note_all(run_programs(Contexts(1), {.ordering = Ordering::kNone})); }

CASE(ordered) { note_all(run_programs(Contexts(1), {})); }

CASE(correct) { note_all(run_programs(Contexts(2), {.varied = true})); }

CASE(late_memory) { note_all(run_programs(Contexts(1), {.varied = true, .late_memory = true})); }

CASE(concurrent) {
  const Contexts contexts(2);
  const Style style{.ordering = Ordering::kWithoutContext, .varied = true};
  std::vector<std::future<Counts>> threads(kThreads);
  for (std::size_t i = 0; i < kThreads; ++i)
    threads[i] =
        std::async(std::launch::async, [&, i] { return run_programs(contexts, style, i, kThreads); });
  Counts total;
  for (auto& thread : threads) {
    for (const auto& [key, count] : thread.get()) total[key] += count;
  }
  note_all(total);
}

}  // namespace memguard::test
