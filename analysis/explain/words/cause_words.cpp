// A sentence for each cause.
#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "analysis/explain/words/parts.h"

namespace memguard {
namespace {

using fmt::format;

struct Wording {
  std::string text() const {
    switch (verdict_.cause) {
      case Cause::size_overflow:
        return format(
            "The {}'s last byte would lie beyond the address space: a size or pitch may be negative.", side_);
      case Cause::null_pointer:
        return format("The {} is a null pointer{}.", side_,
                      verdict_.address == 0 ? "" : ", plus " + size_text(verdict_.address));
      case Cause::past_allocation:
      case Cause::past_reservation:
      case Cause::past_block:
      case Cause::past_heap_block:
        return overrun();
      case Cause::nowhere:
        return nowhere();
      case Cause::host_unreadable:
        return format("The {} leaves the {}, and at {} reaches memory that the host does not have.", side_,
                      owner_text_, at_);
      case Cause::hole:
        return hole();
      case Cause::no_right:
      case Cause::no_right_here:
        return format("The {} needs {} access at {}, in the {}, but {}.", side_,
                      verdict_.side == Side::source ? "read" : "write", at_, owner_text_,
                      verdict_.cause == Cause::no_right_here ? "only other devices have it"
                      : owner_.access() == Access::read      ? "that is read-only"
                                                             : "no access is granted there");
      case Cause::freed:
      case Cause::block_ended:
      case Cause::heap_freed:
        return format("The {} lies {} into the {}, which {}.", side_,
                      size_text(verdict_.address - owner_.address), owner_text_, ending_text(owner_));
      case Cause::intersects:
        return format("Source and destination overlap, {} apart, and the runtime copies in no fixed order.",
                      size_text(distance(transfer_)));
      case Cause::linear_over_padding:
        return format(
            "The {} is a {}: {} of {}, with a pitch of {}.\nA linear copy takes the {} of padding after each "
            "row for data.",
            side_, owner_text_, count_text(owner_.size / owner_.pitch, "row"), size_text(owner_.width),
            size_text(owner_.pitch), size_text(owner_.pitch - owner_.width));
      case Cause::staging_asked_for:
        return format("The copy goes from device {} to device {}, and MEMGUARD_PEER=stage is set.",
                      places_.source.device, places_.destination.device);
      case Cause::exporter_freed:
      case Cause::exporter_gone:
        return format("The {} is the {}, which has outlived its exporter's memory.", side_, owner_text_);
      case Cause::row_exceeds_pitch:
        return format("The {}'s x offset of {} plus the width of {} exceeds its pitch of {}.", side_,
                      size_text(end_.offset.x), size_text(extent_.width), size_text(end_.pitch));
      case Cause::rows_exceed_slice:
        return format("The {}'s y offset of {} plus the height of {} exceeds its slice height of {}.", side_,
                      end_.offset.y, count_text(extent_.height, "row"), count_text(end_.slice_rows, "row"));
      case Cause::misaligned_fill:
        return format("The address {} and the pitch of {} must be multiples of the fill's element size.", at_,
                      size_text(end_.pitch));
      case Cause::hole_in_span:
        return hole_in_span();
      case Cause::base_in_hole:
        return format(
            "Every byte named is mapped, but the driver also wants the {}'s base pointer {} usable, which it "
            "is not.",
            side_, at_);
      case Cause::across_mappings:
        return format(
            "Every byte named is mapped, but the runtime wants the {} in one mapping, and the first ends at "
            "{}.",
            side_, at_);
      case Cause::leaves_registration:
        return format("The {} starts in the {} and runs {} past its end, which the runtime does not follow.",
                      side_, owner_text_, past_owner());
      case Cause::writes_past_registration:
        return format(
            "The {} starts in the {} and runs {} past its end.\nFrom {} it is pageable memory, so the write "
            "may be an overrun.",
            side_, owner_text_, past_owner(), at_);
      case Cause::pages_replaced:
      case Cause::pages_gone:
        return format(
            "The {} names {}, in the {}, whose pages the program has unmapped or freed since.\n"
            "The driver still uses the old pages{}.",
            side_, at_, owner_text_,
            verdict_.cause == Cause::pages_replaced ? ", not those that are there now"
                                                    : ", and the host cannot use what is there now");
      case Cause::labelled_backwards:
        return labelled_backwards();
      case Cause::host_named_device:
        return format("The call names the {} as device memory, but {} is pageable host memory.", side_, at_);
      case Cause::pointer_slot:
        return format(
            "The call names the {} as device memory, but {} is host memory that holds a device pointer.\n"
            "The call was probably given &pointer instead of pointer.",
            side_, at_);
      case Cause::no_peer_path:
        return format(
            "The source is on device {} and the destination on device {}, with no path between them that "
            "this call can use.",
            places_.source.device, places_.destination.device);
      case Cause::out_of_reach:
        return format(
            "The {} is on device {}, and the runtime gives this call to the stream's device, which has no "
            "path to it.",
            side_, places_[verdict_.side].device);
      case Cause::batch_on_legacy_stream:
        return "The driver takes no batch on stream 0 or the legacy default stream.";
      case Cause::batch_under_capture:
        return "The driver takes no batch while its stream is being captured.";
      default:
        return known_of(Side::source) + known_of(Side::destination);
    }
  }

  static Size distance(const Transfer& transfer) {
    const Address from = bounds_of(transfer.source, transfer.extent).first.saturated();
    const Address to = bounds_of(transfer.destination, transfer.extent).first.saturated();
    return std::max(from, to) - std::min(from, to);
  }

  std::string past_owner() const { return size_text(span_.end - owner_.range().end); }

  std::string overrun() const {
    return format("The {} spans {} from offset {} of the {}, and so ends {} past it.", side_,
                  size_text(span_.size()), span_.begin - owner_.address, owner_text_, past_owner());
  }

  std::string nowhere() const {
    const std::string start = format("The {} {} lies in no allocation", side_, at_);
    const Record* near = table_.nearest(verdict_.address);
    if (near == nullptr || near->range().contains(verdict_.address)) return start + '.';
    if (near->address > verdict_.address) {
      return format("{}. It is {} before the nearest, the {}.", start,
                    size_text(near->address - verdict_.address), range_text(*near));
    }
    return format("{}. It is {} past the end of the nearest, the {}.", start,
                  size_text(verdict_.address - near->range().end), range_text(*near));
  }

  std::string hole() const {
    const Record* reservation = table_.reservation_at(verdict_.address);
    const Record& around = reservation != nullptr ? *reservation : owner_;
    const std::string where = format("The {} names {}, at offset {} of the {}", side_, at_,
                                     size_text(verdict_.address - around.address), range_text(around));
    if (owner_.kind == Kind::reservation) return where + ", which there is reserved, never mapped.";
    return format("{}.\nThe {} was there, and {}.", where, owner_text_, ending_text(owner_));
  }

  std::string hole_in_span() const {
    auto next = table_.seek(verdict_.address);
    while (next && ((*next).flags & flag::right(access_of(verdict_.side))) == 0) next.advance();
    const Size hole =
        next && (*next).range.begin > verdict_.address ? (*next).range.begin - verdict_.address : 0;
    if (hole == 0)
      return format("Every byte named is mapped, but the {} passes into another device's mapping at {}.",
                    side_, at_);
    const Size rows = extent_.rows();
    return format("{} mapped, but the driver also wants the {} {}, from {}, which are not.",
                  rows == 1   ? "The row is"
                  : rows == 2 ? "Both rows are"
                              : format("All {} rows are", rows),
                  size_text(hole), verdict_.address < span_.begin ? "after the base pointer" : "between them",
                  at_);
  }

  std::string labelled_backwards() const {
    const bool upload = verdict_.side == Side::source;
    const char* pointed = upload ? "an upload" : "a download";
    const char* labelled = upload ? "a download" : "an upload";
    const char* evidence = nullptr;
    if (verdict_.rule == Rule::wrong_direction) {
      evidence =
          upload ? "The device memory held nothing when this place first called, so the label is at fault."
                 : "The host bytes were blank when this place first called, so the label is at fault.";
    } else {
      evidence = upload ? "The device memory may hold data, which following the pointers would destroy."
                        : "The host bytes may hold data, or the device holds none, so following the pointers "
                          "could destroy data.";
    }
    return format(
        "The call is labelled {1}, but its pointers make it {0}.\n"
        "Either it is {0} with a wrong label, or {1} whose pointers are swapped.\n{2}",
        pointed, labelled, evidence);
  }

  std::string known_of(Side side) const {
    const Place& place = places_[side];
    if (place.record) return format("The {} is in the {}.\n", name(side), range_text(*place.record));
    return place.what == Place::What::nowhere
               ? format("The {} is in no range that memguard knows.\n", name(side))
               : "";
  }

  const Table::View& table_;
  const Transfer& transfer_;
  const Places& places_;
  const Verdict& verdict_;
  const Extent& extent_ = transfer_.extent;
  const Endpoint& end_ = transfer_[verdict_.side];
  std::string_view side_ = name(verdict_.side);
  std::string at_ = hex_text(verdict_.address);
  Record owner_ = verdict_.owner.value_or(Record{});
  std::string owner_text_ = verdict_.owner ? range_text(owner_) : "range";
  Range span_{bounds_of(end_, extent_).first.saturated(), bounds_of(end_, extent_).end.saturated()};
};

}  // namespace

std::string cause_text(const Table::View& table, const Transfer& transfer, const Places& places,
                       const Verdict& verdict) {
  return Wording{table, transfer, places, verdict}.text();
}

}  // namespace memguard
