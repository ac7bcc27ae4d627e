#include "tools/process/run_command.h"

#include <deque>
#include <memory>
#include <optional>

#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "tools/process/process_group.h"

namespace kvtrain {

absl::StatusOr<std::vector<std::string>> RunCommand(const std::vector<std::string>& argv,
                                                    Duration timeout, int* interruption) {
  constexpr size_t kErrorLinesKept = 3;
  std::vector<std::string> output;
  std::deque<std::string> errors;
  std::optional<int> ended;
  KVTRAIN_ASSIGN(const std::unique_ptr<ProcessGroup> group, ProcessGroup::Create());
  ProcessSpec spec{argv};
  spec.on_line = [&](const std::string& line, bool is_stderr) {
    if (!is_stderr) return output.push_back(line);
    errors.push_back(line);
    if (errors.size() > kErrorLinesKept) errors.pop_front();
  };
  spec.on_exit = [&](int wait_status) { ended = wait_status; };
  KVTRAIN_TRY(group->Spawn(spec).status());
  for (const Time deadline = Clock::now() + timeout; !ended; group->ProcessEvents(deadline)) {
    if (const int signal = group->TakeInterruption(); signal != 0) {
      if (interruption != nullptr) *interruption = signal;
      return absl::CancelledError(argv[0] + " was interrupted");
    }
    if (Clock::now() >= deadline) {
      return absl::DeadlineExceededError(argv[0] + " has not ended in " + InSeconds(timeout));
    }
  }
  if (ended == 0) return output;
  errors.push_front(absl::StrCat(argv[0], " ", DescribeExit(*ended)));
  return absl::AbortedError(absl::StrJoin(errors, "\n  "));
}

}  // namespace kvtrain
