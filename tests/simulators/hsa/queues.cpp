// The two ways in which work arrives: packets on a queue, and the copy engines.
#include <hsa/hsa_ext_amd.h>

#include "tests/simulators/hsa/address_space.h"
#include "tests/simulators/hsa/kernels.h"
#include "tests/simulators/hsa/scheduler.h"

using namespace hsa_standin;

namespace {

union alignas(64) Packet {
  uint16_t header = HSA_PACKET_TYPE_INVALID;
  hsa_kernel_dispatch_packet_t dispatch;
  hsa_barrier_and_packet_t barrier;
};

std::vector<Condition> all_zero(std::span<const hsa_signal_t> signals) {
  std::vector<Condition> conditions;
  for (const hsa_signal_t signal : signals) {
    if (signal.handle) conditions.push_back({signal});
  }
  return conditions;
}

struct Queue : hsa_queue_t {
  Queue(Agent owner, uint32_t capacity) : hsa_queue_t{}, gpu(owner), packets(capacity) {
    size = capacity;
    base_address = packets.data();
    doorbell_signal = {reinterpret_cast<uint64_t>(&doorbell)};
    doorbell.on_store = [this] { take_packets(); };
  }

  static Queue& of(const hsa_queue_t* queue) { return *static_cast<Queue*>(const_cast<hsa_queue_t*>(queue)); }

  void take_packets() {
    const std::lock_guard lock(mutex);
    for (; taken < written; ++taken) {
      Packet& packet = packets[taken % size];
      const unsigned kind = std::atomic_ref(packet.header).load() & 0xffU;
      if (kind == HSA_PACKET_TYPE_INVALID) return;  // Another thread is still writing it, and will ring.
      submit(work_of(kind, packet));
      packet.header = HSA_PACKET_TYPE_INVALID;
    }
  }

  Work work_of(unsigned kind, const Packet& packet) const {
    Work work{.queue = this, .completion = packet.barrier.completion_signal};
    if (kind == HSA_PACKET_TYPE_BARRIER_AND) {
      work.after = all_zero(packet.barrier.dep_signal);
    } else if (kind == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
      work.run = [agent = gpu, dispatch = packet.dispatch] {
        run_kernel(agent, dispatch.kernel_object, reinterpret_cast<uintptr_t>(dispatch.kernarg_address));
      };
    } else {
      unsupported("queue packet type " + std::to_string(kind));
    }
    return work;
  }

  Agent gpu;
  std::vector<Packet> packets;
  Signal doorbell;
  std::mutex mutex;
  std::atomic<uint64_t> written = 0;
  std::atomic<uint64_t> taken = 0;
};

Pitched pitched(const hsa_pitched_ptr_t& side, const hsa_dim3_t& offset) {
  return {reinterpret_cast<uintptr_t>(side.base) + offset.x + offset.y * side.pitch + offset.z * side.slice,
          side.pitch, side.slice};
}

}  // namespace

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t,
                              void (*)(hsa_status_t, hsa_queue_t*, void*), void*, uint32_t, uint32_t,
                              hsa_queue_t** out) {
  *out = new Queue(agent.handle, size);
  return HSA_STATUS_SUCCESS;
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t* queue, uint64_t count) {
  return Queue::of(queue).written.fetch_add(count);
}
uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t* queue) { return Queue::of(queue).written; }
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t* queue) { return Queue::of(queue).taken; }
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t* queue) { return Queue::of(queue).taken; }

// The source's engine does the copy, or the destination's when the source is the host.
hsa_status_t hsa_amd_memory_async_copy(void* destination, hsa_agent_t destination_agent, const void* source,
                                       hsa_agent_t source_agent, size_t size, uint32_t count,
                                       const hsa_signal_t* after, hsa_signal_t completion) {
  const Agent engine = source_agent.handle == kCpu ? destination_agent.handle : source_agent.handle;
  submit({.after = all_zero({after, count}),
          .run =
              [=] {
                AddressSpace::get().copy(engine, reinterpret_cast<uintptr_t>(destination),
                                         reinterpret_cast<uintptr_t>(source), size);
              },
          .completion = completion});
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_async_copy_rect(const hsa_pitched_ptr_t* destination,
                                            const hsa_dim3_t* destination_offset,
                                            const hsa_pitched_ptr_t* source, const hsa_dim3_t* source_offset,
                                            const hsa_dim3_t* extent, hsa_agent_t engine,
                                            hsa_amd_copy_direction_t, uint32_t count,
                                            const hsa_signal_t* after, hsa_signal_t completion) {
  submit({.after = all_zero({after, count}),
          .run = [engine, to = pitched(*destination, *destination_offset),
                  from = pitched(*source, *source_offset),
                  box = *extent] { copy_box(engine.handle, to, from, box.x, box.y, box.z); },
          .completion = completion});
  return HSA_STATUS_SUCCESS;
}

// Newer than ROCm 5's headers.
extern "C" hsa_status_t copy_on_engine(void*, hsa_agent_t, const void*, hsa_agent_t, size_t, uint32_t,
                                       const hsa_signal_t*,
                                       hsa_signal_t) asm("hsa_amd_memory_async_copy_on_engine");

hsa_status_t copy_on_engine(void* destination, hsa_agent_t destination_agent, const void* source,
                            hsa_agent_t source_agent, size_t size, uint32_t count, const hsa_signal_t* after,
                            hsa_signal_t completion) {
  return hsa_amd_memory_async_copy(destination, destination_agent, source, source_agent, size, count, after,
                                   completion);
}

extern "C" hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t* free_engines) {
  return answer(free_engines, uint32_t{0b11});
}
