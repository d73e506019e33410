#include "analysis/order/kernels/replay.h"

namespace memguard {

void Replay::change(const KernelNode& node, int sign) {
  const Kernel& kernel = *node.kernel;
  bool has_address = !kernel.has_layout();
  for (const KernelArgument& argument : node.arguments) {
    if (argument.address < kLowestPointer && !table_.may_hold(argument.address)) continue;
    has_address = true;
    Pointer pointer{.argument = argument, .slot = kernel.slot(argument.slot), .kernel = &kernel};
    pointer.slot.may_be_end = false;
    if (sign > 0) find(pointer);
    // A pointer at a block's start may be the end of the one before, if the node points into that too. Of a
    // struct's bytes, only a block's own address is likely to be meant.
    const auto ends_here = [&](const KernelArgument& other) {
      const Stamp* before = other.address < argument.address ? table_.stamp_at(other.address) : nullptr;
      return before != nullptr && !before->has(Stamp::kPool) && before->end == argument.address;
    };
    const Role role = pointer.slot.role;
    if (pointer.stamp != nullptr && role > Role::write) {
      const bool at_start = pointer.stamp->begin == argument.address;
      if (role == Role::large_struct || (role == Role::small_struct && !at_start) ||
          (at_start && std::ranges::any_of(node.arguments, ends_here)))
        pointer.is_captured = false;
      pointer.slot.may_be_end = !pointer.is_captured && kernel.slot(argument.slot).may_be_end;
    }
    change(pointer, sign);
  }
  if (has_address && kernel.maker() == Maker::program) opaque_kernels_ += sign;
}

void Replay::change(const Use& copy, int sign) {
  const Transfer& transfer = copy.transfer;
  if (!transfer.extent.linear()) {
    const auto is_same = [&](const Transfer& other) {
      return other.source == transfer.source && other.destination == transfer.destination &&
             other.extent == transfer.extent;
    };
    return sign > 0 ? with_rows_.push_back(transfer)
                    : static_cast<void>(with_rows_.erase(std::ranges::find_if(with_rows_, is_same)));
  }
  for (const Side side : kSides) {
    if (!transfer.addresses(side) || transfer.extent.empty()) continue;
    Pointer pointer{
        .argument = {bounds_of(transfer[side], transfer.extent).first.saturated(), transfer.extent.width},
        .slot = side == Side::source ? kReadSlot : kWriteSlot};
    if (sign > 0) find(pointer);
    change(pointer, sign);
  }
}

// One that is set again names what lies there now.
void Replay::change(Pointer pointer, int sign) {
  const auto [place, is_new] = places_.try_emplace(key_of(pointer), pointers_.size());
  if (is_new) pointers_.push_back(pointer);
  Pointer& kept = pointers_[place->second];
  pointer.nodes = kept.nodes + sign;
  if (sign > 0 && (kept.stamp != pointer.stamp || kept.version != pointer.version || !kept.is_captured))
    kept = pointer;
  kept.nodes = pointer.nodes;
  if (kept.nodes != 0) return;
  kept = pointers_.back();
  places_[key_of(kept)] = place->second;
  places_.erase(place);
  pointers_.pop_back();
}

// The blocks of a graph's own pool end and begin as the framework likes.
void Replay::find(Pointer& pointer) {
  Stamp* stamp = table_.stamp_at(pointer.argument.address);
  pointer.stamp = stamp != nullptr && !stamp->has(Stamp::kPool) ? stamp : nullptr;
  pointer.version = pointer.stamp != nullptr ? stamp->serial : Relaxed<uint64_t>();
  pointer.is_captured = pointer.stamp != nullptr && stamp->has(Stamp::kBlock) &&
                        !stamp->has(Stamp::kReplayed | Stamp::kDisputed);
  if (pointer.is_captured) table_.keep_for_graph(*stamp);
}

// Memory that was unmapped or freed is judged by its address, since a server that sleeps maps it again.
std::optional<Use> Replay::find_again(Pointer& pointer) {
  Use use = use_of(pointer.kernel, pointer.argument.address, pointer.argument.slot);
  if (pointer.is_captured) use.pointer->captured = table_.view().ended_block(pointer.version);
  if (use.pointer->captured) return use;
  const uint64_t generation = table_.generation();
  find(pointer);
  pointer.is_captured = false;
  if (pointer.stamp != nullptr) return std::nullopt;
  if (stale_pointer(table_.view(), use)) return use;
  pointer.version = generation;
  return std::nullopt;
}

void Replay::add_anew(Pointer& pointer, AccessList& list, std::vector<Use>& stale) {
  const Stamp* stamp = pointer.stamp;
  pointer.access = {};
  if (stamp == nullptr || stamp->serial != pointer.version || !stamp->holds(pointer.argument.address)) {
    if (std::optional<Use> use = find_again(pointer)) return stale.push_back(std::move(*use));
  }
  if (pointer.stamp == nullptr) return;
  list.add(pointer.slot, pointer.argument, *pointer.stamp);
  pointer.access = list.all().back();
  pointer.access.traits &= ~MemoryAccess::kFirstUse;
}

[[gnu::flatten]] void Replay::add_to(AccessList& list, std::vector<Use>& stale) {
  const uint64_t generation = table_.generation();
  for (Pointer& pointer : pointers_) {
    const Stamp* stamp = pointer.stamp;
    const bool is_as_before = stamp == nullptr
                                  ? pointer.version == generation
                                  : stamp->serial == pointer.version && pointer.access.address != 0 &&
                                        list.add_again(pointer.access, *stamp);
    if (!is_as_before) add_anew(pointer, list, stale);
  }
  for (const Transfer& transfer : with_rows_) {
    for (const Side side : kSides) list.add(transfer, side);
  }
}

}  // namespace memguard
