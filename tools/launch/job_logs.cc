#include "tools/launch/job_logs.h"

#include <filesystem>
#include <future>
#include <vector>

#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/job/job_folder.h"
#include "tools/cli/console.h"

namespace kvtrain {

JobLogs::~JobLogs() {
  if (!blob::IsRemote(job_dir_)) return;
  // All at once, or a store that is out of reach would hold the launcher up for each.
  std::vector<std::future<absl::Status>> flushes;
  flushes.reserve(logs_.size());
  for (const auto& [process, log] : logs_) {
    flushes.push_back(std::async(std::launch::async, &blob::LogFile::Flush, log.file.get()));
  }
  absl::Status flushed;
  for (std::future<absl::Status>& flush : flushes) flushed.Update(flush.get());
  if (!flushed.ok()) PrintWarning(std::string(flushed.message()));
}

absl::Status JobLogs::Open(const std::string& process) {
  if (job_dir_.empty()) return absl::OkStatus();
  if (!logs_.contains(process)) {
    const std::filesystem::path path = std::filesystem::path(job_dir_) / job_folder::kLogs /
                                       (absl::StrReplaceAll(process, {{" ", "-"}}) + ".log");
    KVTRAIN_ASSIGN(logs_[process].file,
                   blob::LogFile::Open(path, blob::LogFile::Overflow::kNumbered));
  }
  logs_[process].failed = false;
  return absl::OkStatus();
}

void JobLogs::WriteLine(const std::string& process, const std::string& line) {
  const auto found = logs_.find(process);
  if (found == logs_.end() || found->second.failed) return;
  const absl::Status written = found->second.file->Write(line + "\n");
  found->second.failed = !written.ok();
  if (!written.ok()) PrintWarning(std::string(written.message()));
}

}  // namespace kvtrain
