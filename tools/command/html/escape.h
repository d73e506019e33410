#pragma once

#include "analysis/core/text/text.h"

namespace memguard::command {

// Safe between tags and inside a quoted attribute. Everything from a log goes through it.
inline std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    if (std::string_view("<>&\"'").find(letter) == std::string_view::npos) {
      html += letter;
    } else {
      append(html, "&#", static_cast<int>(letter), ';');
    }
  }
  return html;
}

}  // namespace memguard::command
