#include "interpose/repair/repair.h"

#include <memory>

#include "interpose/repair/host_rows.h"
#include "interpose/repair/relay.h"
#include "interpose/util/own_memory.h"

namespace memguard {
namespace {

using What = Place::What;

// Up to here plain copies are as quick as a kernel launch.
constexpr Size kFewPieces = 2;
constexpr Size kLargestSnapshot = 32 * kMiB;

bool is_host(const Place& place) { return place.what == What::pageable || place.what == What::pinned; }

using Gathers = std::vector<PackedRows>;

bool has_pageable_part(const Table::View& table, const Rows& rows) {
  for (Address at = rows.span().begin; at < rows.span().end;) {
    const Record* record = table.live_at(at);
    if (record == nullptr) return true;
    at = rows.next_byte(record->range().end);
  }
  return false;
}

class Repair {
 public:
  Repair(Runtime& runtime, Backend& backend, const Actions::Visit& visit, std::span<RepairJob> jobs)
      : table_(runtime.table),
        backend_(backend),
        actions_(backend.actions),
        scratch_(ScratchPool::of(runtime, backend)),
        visit_(visit),
        jobs_(jobs),
        stream_(jobs[0].transfer.stream),
        queue_(stream_) {
    queue_.blocking = false;
  }
  Repair(const Repair&) = delete;
  Repair& operator=(const Repair&) = delete;
  ~Repair() {
    for (Lease* lease : {&device_, &host_, &snapshot_, &ordered_}) {
      if (lease->block != nullptr) scratch_.release(*lease->block, lease->request);
    }
    actions_.leave(visit_);
  }

  // Says what stands in the way, or nothing.
  std::string_view prepare(RepairStrategy strategy) {
    if (stream_.blocking && visit_.capture)
      return "its stream is being captured, and the call is a blocking one";
    for (RepairJob& job : jobs_) {
      if ((job.stale.source || job.stale.destination) && visit_.capture)
        return "its stream is being captured, and only the CPU can reach the new pages";
      job.read_source_now = job.read_source_now || job.stale.source;
    }
    if (!take_snapshots() && visit_.capture)
      return "its source must be read during the call, and cannot be kept for the graph";
    if (!bypass_stale_pages()) return "no scratch memory could be had";
    stage_in_order();
    plan_all(strategy);
    if (secure_scratch()) return {};
    // Plain pieces may do without.
    if (strategy != RepairStrategy::pieces) plan_all(RepairStrategy::pieces);
    return secure_scratch() ? "" : "no scratch memory could be had";
  }

  RepairResult run() {
    if (const Status status = read_sources_in_order()) return {{}, status};
    bool must_wait = !downloads_.empty();
    for (size_t i = 0; i < jobs_.size(); ++i) {
      const RepairJob& job = jobs_[i];
      // Steps that are the call's own kind block as it does. The others are queued, and waited for as it
      // would wait.
      const bool plain =
          job.plan.staging == Staging::none && std::none_of(job.plan.steps.begin(), job.plan.steps.end(),
                                                            [](const Step& step) { return step.strided; });
      const Status status = job.plan.staging == Staging::through_host
                                ? relay(actions_, job.plan, *host_.block, lanes_[i], stream_)
                                : run_steps(job.plan, plain ? stream_ : queue_);
      if (status != 0) return {{}, status, i};
      must_wait =
          must_wait || job.read_source_now || (stream_.blocking && !plain && blocking_call_waits(job));
    }
    const Status status = must_wait ? actions_.synchronize(queue_) : 0;
    for (size_t i = 0; i < downloads_.size() && status == 0; ++i) downloads_[i].scatter();
    return {{}, status, 0};
  }

 private:
  struct Lease {
    ScratchRequest request;
    ScratchBlock* block = nullptr;
  };

  bool blocking_call_waits(const RepairJob& job) const {
    const auto on_host = [](const Place& place) { return is_host(place) || place.what == What::managed; };
    const auto waits_for = [&](Side side) {
      return on_host(job.places[side]) ||
             (job.places[side].what == What::device &&
              backend_.questions.always_synchronizes(
                  bounds_of(job.transfer[side], job.transfer.extent).first.saturated()));
    };
    return backend_.traits.waits_readily || job.through_host || waits_for(Side::source) ||
           waits_for(Side::destination);
  }

  bool lease(Lease& lease, Staging staging, Size bytes) {
    if (bytes == 0 || (lease.block != nullptr && lease.block->size >= bytes)) return true;
    if (lease.block != nullptr) scratch_.release(*lease.block, lease.request);
    lease.request = {staging, bytes, visit_, queue_, &lease == &snapshot_};
    lease.block = scratch_.acquire(lease.request);
    return lease.block != nullptr;
  }

  // Gives these jobs their sources in pinned memory instead. Nothing if there is no room for them.
  Gathers move_sources(const std::vector<RepairJob*>& jobs, Lease& pinned) {
    Checked total = 0;
    for (const RepairJob* job : jobs) total = total + job->transfer.extent.bytes();
    if (jobs.empty() || total.saturated() > kLargestSnapshot ||
        !lease(pinned, Staging::through_host, total.saturated()))
      return {};
    Gathers gathers;
    Address at = pinned.block->address;
    for (RepairJob* job : jobs) {
      const Extent& extent = job->transfer.extent;
      gathers.push_back({Rows(job->transfer, Side::source), extent, at});
      job->transfer.source = gathers.back().endpoint();
      job->places.source = {What::pinned};
      job->read_source_now = job->read_source_in_order = job->stale.source = false;
      at += extent.bytes();
    }
    return gathers;
  }

  // Keeps host sources that must be read now in pinned memory, so that the call need not wait for the stream.
  // False if some source is left, and it must wait after all.
  bool take_snapshots() {
    HostMappings host;
    std::vector<RepairJob*> kept;
    for (RepairJob& job : jobs_) {
      const std::optional<Rows> rows = rows_of(job.transfer, Side::source);
      if (job.read_source_now && is_host(job.places.source) && rows &&
          !host.first_without(Access::read, *rows, rows->span()))
        kept.push_back(&job);
    }
    for (const PackedRows& rows : move_sources(kept, snapshot_)) rows.gather();
    return std::none_of(jobs_.begin(), jobs_.end(), [](const RepairJob& job) { return job.read_source_now; });
  }

  // The program's rows go by way of other pageable memory, and the call waits for its stream.
  bool bypass_stale_pages() {
    for (RepairJob& job : jobs_) {
      for (const Side side : kSides) {
        if (!job.stale[side]) continue;
        const Extent& extent = job.transfer.extent;
        const PackedRows rows{Rows(job.transfer, side), extent, buffers_.allocate(table_, extent.bytes())};
        if (rows.packed == 0) return false;
        if (side == Side::source) {
          rows.gather();
          job.read_source_in_order = false;
        } else {
          downloads_.push_back(rows);
        }
        job.transfer[side] = rows.endpoint();
        job.places[side] = {What::pageable};
      }
    }
    return true;
  }

  // A plain copy reads pageable memory during its call, unless it is captured or waits for its stream.
  void stage_in_order() {
    if (stream_.blocking || visit_.capture) return;
    std::vector<RepairJob*> late;
    for (RepairJob& job : jobs_) {
      const std::optional<Rows> rows = rows_of(job.transfer, Side::source);
      if (job.read_source_in_order && is_host(job.places.source) && !is_host(job.places.destination) &&
          rows && has_pageable_part(table_.view(), *rows))
        late.push_back(&job);
    }
    reads_in_order_ = !late.empty();
    gathers_ = move_sources(late, ordered_);
  }

  Status read_sources_in_order() {
    if (!reads_in_order_) return 0;
    const auto gather_all = [](void* list) {
      const std::unique_ptr<Gathers> gathers(static_cast<Gathers*>(list));
      for (const PackedRows& rows : *gathers) rows.gather();
    };
    if (!gathers_.empty()) {
      auto* queued = new Gathers(gathers_);
      if (actions_.queue_call(queue_, gather_all, queued) == 0) return 0;
      delete queued;
    }
    // Without room for them, or without a way to queue that call, only a wait keeps the order.
    const Status status = actions_.synchronize(queue_);
    for (const PackedRows& rows : gathers_) rows.gather();
    return status;
  }

  bool kernel_reaches(const RepairJob& job, Side side, int device) {
    const Place& place = job.places[side];
    if (!place.record) return false;
    if (place.record->kind != Kind::mapping)
      return is_allocation(place.record->kind) && actions_.kernel_reaches(*place.record);
    const Survey& under = job.under[side];
    return under.runs != 0 && !under.first_missing && under.on_one_device() &&
           flag::device(under.any_flags) == device &&
           (under.common_flags & flag::home_right(access_of(side))) != 0;
  }

  BothSides<bool> kernel_sides(const RepairJob& job, RepairStrategy strategy) {
    const Size pieces = std::max(job.under.source.runs, job.under.destination.runs);
    const bool forced = strategy == RepairStrategy::kernel;
    if (strategy == RepairStrategy::pieces || job.through_host || pieces <= (forced ? 0 : kFewPieces) ||
        job.places.source.what == What::array || job.places.destination.what == What::array) {
      return {};
    }
    const int device = backend_.questions.device_of(stream_);
    const BothSides<bool> sides{kernel_reaches(job, Side::source, device),
                                kernel_reaches(job, Side::destination, device)};
    // A sparse side that it cannot reach would need all the pieces anyway.
    for (const Side side : kSides) {
      if (!sides[side] && job.under[side].runs == pieces) return {};
    }
    return actions_.kernel_ready(pieces, forced) ? sides : BothSides<bool>{};
  }

  void plan_all(RepairStrategy strategy) {
    for (RepairJob& job : jobs_) {
      const Method method{backend_.traits.span_rule, job.through_host, kernel_sides(job, strategy)};
      job.plan = plan(table_.view(), job.transfer, method);
    }
  }

  bool secure_scratch() {
    Size device_bytes = 0;
    Size host_bytes = 0;
    for (const RepairJob& job : jobs_) {
      Size& most = job.plan.staging == Staging::through_host ? host_bytes : device_bytes;
      most = std::max(most, job.plan.scratch_bytes);
    }
    if (!lease(device_, Staging::through_device, device_bytes) ||
        !lease(host_, Staging::through_host, host_bytes))
      return false;
    if (host_bytes != 0) lanes_.resize(jobs_.size());
    for (size_t i = 0; i < lanes_.size(); ++i) {
      for (const Side side : kSides) {
        if (jobs_[i].plan.staging != Staging::through_host) continue;
        lanes_[i][side] = scratch_.lane(*host_.block, actions_.context_for(jobs_[i].places[side]));
        if (lanes_[i][side] == nullptr) return false;
      }
    }
    return true;
  }

  Status run_steps(const Plan& plan, const Stream& stream) {
    for (const Step& step : plan.steps) {
      const Transfer transfer = placed(step, device_.block, stream);
      if (const Status status = step.strided ? actions_.issue_strided(transfer) : actions_.issue(transfer))
        return status;
    }
    return 0;
  }

  Table& table_;
  Backend& backend_;
  Actions& actions_;
  ScratchPool& scratch_;
  Actions::Visit visit_;
  std::span<RepairJob> jobs_;
  Stream stream_;
  Stream queue_;  // the same stream, for calls that do not block
  Lease device_;
  Lease host_;
  Lease snapshot_;
  Lease ordered_;  // for pageable sources that are read in stream order
  bool reads_in_order_ = false;
  Gathers gathers_;
  HostBuffers buffers_;
  std::vector<PackedRows> downloads_;         // for the CPU to finish
  std::vector<BothSides<RelayLane*>> lanes_;  // for each job
};

}  // namespace

RepairResult repair(Runtime& runtime, Backend& backend, std::span<RepairJob> jobs) {
  const std::optional<Actions::Visit> visit = backend.actions.enter(jobs[0].transfer.stream);
  if (!visit) return {"its stream or context cannot be used"};
  Repair work(runtime, backend, *visit, jobs);
  const std::string_view why_not = work.prepare(runtime.options.repair);
  return why_not.empty() ? work.run() : RepairResult{std::string(why_not)};
}

}  // namespace memguard
