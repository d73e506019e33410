// guest_column [heap-overflow]: the sparse download, in a program that is built in several ways.
#include <cstdlib>

#include "tests/process/guest/calls.h"

int main(int argc, char**) {
  memguard::test::say("column", memguard::test::column_from_scratch());
  if (argc == 1) return 0;
  char* bytes = static_cast<char*>(std::malloc(argc));
  bytes[argc] = 1;
  std::free(bytes);
}
