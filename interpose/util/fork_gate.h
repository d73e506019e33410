#pragma once

namespace memguard {

// Holds forks off while it lives. Make one around whatever walks or changes the loader's list of modules:
// glibc does not reset that list's lock in a child, which would then hang in its first dlopen.
class ForkGate {
 public:
  ForkGate();
  ForkGate(const ForkGate&) = delete;
  ForkGate& operator=(const ForkGate&) = delete;
  ~ForkGate();
};

}  // namespace memguard
