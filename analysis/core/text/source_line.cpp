#include "analysis/core/text/source_line.h"

#include <sys/stat.h>

#include <cstdio>
#include <memory>

#include "analysis/core/text/text.h"

namespace memguard {

std::string source_line(const std::string& path, uint64_t number) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      static_cast<Size>(status.st_size) > kLargestSource)
    return {};
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string line;
  for (int letter = 0; file && number != 0 && (letter = getc_unlocked(file.get())) != EOF;) {
    if (letter == '\n') {
      --number;
    } else if (number == 1) {
      line += static_cast<char>(letter);
    }
  }
  return std::string(trimmed(line).substr(0, kLongestSourceLine));
}

}  // namespace memguard
