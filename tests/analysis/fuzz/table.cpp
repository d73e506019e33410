// The input is another process's table. It is read as it is, and again with its checksums put right.
#include <cstring>
#include <vector>

#include "analysis/memory/shared/layout.h"
#include "analysis/memory/shared/snapshot.h"
#include "tests/analysis/fuzz/harness.h"

namespace memguard {
namespace {

void read_table(std::span<const std::byte> bytes) {
  try {
    const Snapshot snapshot = parse_snapshot(bytes);
    fuzz::expect(snapshot.slot_offsets.size() == snapshot.records.size(), "each record has an offset");
    for (size_t i = 0; i < snapshot.records.size(); ++i) {
      const Record& record = snapshot.records[i];
      const Size offset = snapshot.slot_offsets[i];
      fuzz::expect(offset + sizeof(layout::Slot) <= bytes.size() &&
                       std::memcmp(&bytes[offset], static_cast<const void*>(&record), sizeof record) == 0,
                   "a record lies at its offset");
      fuzz::expect(static_cast<size_t>(record.kind) < kKindNames.size() &&
                       static_cast<size_t>(record.state) < kStateNames.size(),
                   "a record's kind and state have names");
      fuzz::expect(record.kind == Kind::handle || record.range().size() == record.size, "no range wraps");
    }
    if (!snapshot.damage.empty()) fuzz::expect_fit_to_show(snapshot.damage);
  } catch (const TableError& error) {
    fuzz::expect_fit_to_show(error.what());
  }
}

void mend_checksums(std::vector<std::byte>& bytes) {
  layout::Block block{};
  for (size_t at = sizeof(layout::Header); at + sizeof block <= bytes.size();) {
    std::memcpy(&block, &bytes[at], sizeof block);
    at += sizeof block;
    const size_t end = std::min(at + block.size, bytes.size());
    for (layout::Slot slot{}; block.type == layout::BlockType::slots && at + sizeof slot <= end;
         at += sizeof slot) {
      std::memcpy(&slot, &bytes[at], sizeof slot);
      slot.checksum = layout::checksum(slot.record);
      std::memcpy(&bytes[at], &slot, sizeof slot);
    }
    at = end;
  }
}

}  // namespace
}  // namespace memguard

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto input = std::as_bytes(std::span(data, size));
  memguard::read_table(input);
  std::vector<std::byte> mended(input.begin(), input.end());
  memguard::mend_checksums(mended);
  memguard::read_table(mended);
  return 0;
}
