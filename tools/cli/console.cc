#include "tools/cli/console.h"

#include <unistd.h>

#include <cstdio>

#include "absl/strings/str_cat.h"

namespace kvtrain {
namespace {

// One write, so that the lines of processes that share a terminal do not mix.
void PrintTrouble(const char* prefix, absl::string_view text) {
  const char* erase_progress = isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "";
  const std::string line = absl::StrCat(erase_progress, prefix, text, "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace

int ExitStatusOf(const absl::Status& status) {
  if (status.ok()) return 0;
  return absl::IsInvalidArgument(status) ? kExitBadInput : 1;
}

void PrintError(const absl::Status& status) { PrintTrouble(kErrorPrefix, status.message()); }

void PrintWarning(const std::string& warning) { PrintTrouble(kWarningPrefix, warning); }

void PrintLine(const std::string& line) { PrintLineTo(stdout, line); }

void PrintLineTo(FILE* stream, const std::string& line) {
  const std::string whole = line + "\n";
  std::fwrite(whole.data(), 1, whole.size(), stream);
  std::fflush(stream);
}

}  // namespace kvtrain
