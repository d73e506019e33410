// A library that the program links. Its constructor runs before memguard's own, and its destructor after.
#include "tests/guest/calls.h"

namespace memguard::test {
namespace {

[[gnu::constructor]] void first() { say("library_constructor", column_from_scratch()); }
[[gnu::destructor]] void last() { say("library_destructor", column_from_scratch()); }

}  // namespace
}  // namespace memguard::test
