// One-line pictures of a side of a transfer over the memory that it touches.
#include <numeric>
#include <vector>

#include "analysis/core/text/text.h"
#include "analysis/explain/words/parts.h"

namespace memguard {
namespace {

constexpr Size kMostCells = 12;
constexpr Size kMarks = 32;
constexpr Size kMarksInCell = 4;
constexpr Size kUsualBlock = 2 * kMiB;

char letter_of(Side side) { return side == Side::source ? 'r' : 'w'; }
const char* verb_of(Side side) { return side == Side::source ? " read" : " written"; }

char mark_for(const Table::View& table, Range part, const Rows& rows, Side side) {
  Size mapped = 0;
  bool missing = false;
  Address at = part.begin;
  each_live_in(table, part, [&](const Table::Entry& entry) {
    const Range block = entry.range.clipped_to(part);
    missing = missing || rows.touches({at, block.begin});
    mapped += block.size();
    at = block.end;
  });
  if (missing || rows.touches({at, part.end})) return '!';
  if (rows.touches(part)) return letter_of(side);
  return mapped == 0 ? '.' : mapped == part.size() ? '#' : '+';
}

// `marks` letters for `range`, which tell where the rows touch it.
std::string draw(const Rows& rows, Range range, Size marks, char named, char other) {
  std::string text;
  const auto edge = [&](Size i) {
    return range.begin + static_cast<Size>(static_cast<__int128>(range.size()) * i / marks);
  };
  for (Size i = 0; i < marks; ++i)
    text += rows.touches({edge(i), std::max(edge(i + 1), edge(i) + 1)}) ? named : other;
  return text;
}

}  // namespace

std::string reservation_picture(const Table::View& table, Range reservation, const Rows& rows, Side side) {
  Size block = std::gcd(kUsualBlock, reservation.size());
  Size mapped = 0;
  each_live_in(table, reservation, [&](const Table::Entry& entry) {
    const Range range = entry.range.clipped_to(reservation);
    block = std::gcd(block, std::gcd(range.begin - reservation.begin, range.size()));
    mapped += range.size();
  });

  // A large reservation is drawn only around the rows.
  Range window = reservation;
  const Range span = rows.span().clipped_to(reservation);
  if (reservation.size() / block > kMostCells && !span.empty()) {
    const Size first = (span.begin - reservation.begin) / block;
    const Size last = (span.end - 1 - reservation.begin) / block;
    window = Range::of(reservation.begin + (first == 0 ? 0 : first - 1) * block, (last - first + 3) * block)
                 .clipped_to(reservation);
  }
  const Size cell = (window.size() / block + kMostCells - 1) / kMostCells * block;
  const Size step = std::max<Size>(cell / kMarksInCell, 1);

  std::string text = window.begin == reservation.begin ? "" : "~";
  for (Address at = window.begin; at < window.end; at += cell) {
    text += '[';
    for (Size i = 0; i < kMarksInCell; ++i) {
      const Range part = Range::of(at + i * step, step).clipped_to(window);
      if (!part.empty()) text += mark_for(table, part, rows, side);
    }
    text += ']';
  }
  const bool missing = text.find('!') != std::string::npos;
  const bool partly = text.find('+') != std::string::npos;
  if (window.end != reservation.end) text += '~';
  text += "   " + size_text(reservation.size()) + ", " + std::to_string(mapped / block) + " of " +
          count_text(reservation.size() / block, "block") + " mapped, " + letter_of(side) + " = rows" +
          verb_of(side);
  if (missing) text += ", ! = rows in a hole";
  if (partly) text += ", + = partly mapped";
  return text;
}

std::string allocation_picture(const Record& allocation, const Rows& rows, Side side) {
  const Range inside = allocation.range();
  const Range outside{inside.end, std::max(inside.end, rows.span().end)};
  const double share = static_cast<double>(inside.size()) / static_cast<double>(outside.end - inside.begin);
  const Size inner =
      outside.empty() ? kMarks : std::clamp<Size>(static_cast<Size>(share * kMarks), 1, kMarks - 1);
  return '[' + draw(rows, inside, inner, letter_of(side), '#') + ']' +
         draw(rows, outside, kMarks - inner, '!', '.') + "   " + size_text(inside.size()) + ", " +
         letter_of(side) + " = bytes" + verb_of(side) + (outside.empty() ? "" : ", ! = bytes outside it");
}

std::string pool_picture(const Table::View& table, const Record& block, const Rows& rows, Side side) {
  constexpr size_t kMostBlocks = 6;
  std::vector<Record> shown;
  table.each_block({block.address, rows.span().end}, [&](const Record& other) {
    shown.push_back(other);
    return shown.size() <= kMostBlocks;
  });
  const bool more = shown.size() > kMostBlocks;
  if (more) shown.pop_back();
  const Address last = shown.empty() ? block.range().end : shown.back().range().end;
  const Range window{block.address, more ? last : std::max(last, rows.span().end)};

  std::string text;
  const auto add = [&](Range part, char named, char other) {
    const double share = static_cast<double>(part.size()) / static_cast<double>(window.size());
    if (!part.empty())
      text += draw(rows, part, std::max<Size>(static_cast<Size>(share * kMarks), 1), named, other);
  };
  Address at = window.begin;
  for (const Record& one : shown) {
    add({at, one.address}, '!', '.');
    text += one.live() ? '[' : '(';
    add(one.range(), one.live() && one.address == block.address ? letter_of(side) : '!',
        one.live() ? '#' : '.');
    text += one.live() ? ']' : ')';
    at = one.range().end;
  }
  add({at, window.end}, '!', '.');
  const bool any_ended = text.find('(') != std::string::npos;
  append(text, more ? "~" : "", "   ");
  if (block.live()) append(text, letter_of(side), " = bytes", verb_of(side), ", ! = bytes outside the block");
  if (!block.live()) append(text, "! = bytes", verb_of(side));
  return any_ended ? text + ", ( ) = freed" : text;
}

}  // namespace memguard
