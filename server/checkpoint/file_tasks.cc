#include "server/checkpoint/file_tasks.h"

#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<std::string> RunFileTask(proto::Request::Action /*action*/, const std::string& task,
                                        const PartitionContents& /*contents*/) {
  return Invalid("unknown task ", Quoted(task));
}

}  // namespace kvtrain
