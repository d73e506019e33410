// Checks the table's word against the driver and the host. Unknown is not invalid: memory can come from calls
// that memguard never saw, and the host can take over a freed address. What it finds out, the table learns.
#pragma once

#include "analysis/checks/checks.h"
#include "interpose/vendor/backend.h"

namespace memguard {

class Witness {
 public:
  Witness(Table& table, Backend& backend) : table_(table), backend_(backend) {}

  // A confirmed verdict that bytes of this side are not there.
  std::optional<Verdict> missing(const Transfer& transfer, Side side, Survey* found = nullptr);
  Places places(const Transfer& transfer);

 private:
  enum class Word : uint8_t { confirmed, disproved, table_corrected };

  Word check(const Transfer& transfer, const Verdict& verdict, uint64_t ticket);
  Word check_overrun(const Transfer& transfer, const Verdict& verdict, uint64_t ticket);
  Word check_absence(const Transfer& transfer, const Verdict& verdict, uint64_t ticket);
  Place place(const Transfer& transfer, Side side);
  bool is_host_memory(Address address);
  void learn(const Backend::Located& located, uint64_t ticket);

  Table& table_;
  Backend& backend_;
};

}  // namespace memguard
