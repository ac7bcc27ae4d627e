#include "tools/cli/console.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/cli/output_queue.h"

namespace kvtrain {
namespace {

OutputQueue* output_queue = nullptr;

void PrintDiagnostic(const char* prefix, absl::string_view text) {
  const char* erase_progress = isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "";
  PrintLineTo(stderr, absl::StrCat(erase_progress, prefix, text));
}

}  // namespace

int ExitStatusOf(const absl::Status& status) {
  if (status.ok()) return 0;
  return absl::IsInvalidArgument(status) ? kExitBadInput : 1;
}

void PrintError(const absl::Status& status) { PrintDiagnostic(kErrorPrefix, status.message()); }

void PrintWarning(const std::string& warning) { PrintDiagnostic(kWarningPrefix, warning); }

void PrintLine(const std::string& line) { PrintLineTo(stdout, line); }

// One write, so that the lines of processes that share a terminal do not mix.
void PrintLineTo(FILE* stream, const std::string& line) {
  std::string whole = line + "\n";
  if (output_queue != nullptr) return output_queue->Write(fileno(stream), std::move(whole));
  std::fwrite(whole.data(), 1, whole.size(), stream);
  std::fflush(stream);
}

void PrintThrough(OutputQueue* queue) { output_queue = queue; }

}  // namespace kvtrain
