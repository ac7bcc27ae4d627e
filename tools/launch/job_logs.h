#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "kvstore/blob/log_file.h"

namespace kvtrain {

// The logs of a job's processes, by a name such as "server 1". A process that replaces another goes
// on in the same log. A job without a folder has none.
class JobLogs {
 public:
  explicit JobLogs(std::string job_dir) : job_dir_(std::move(job_dir)) {}
  JobLogs(const JobLogs&) = delete;
  JobLogs& operator=(const JobLogs&) = delete;
  // Flushes them all, and warns if that fails.
  ~JobLogs();

  absl::Status Open(const std::string& process);
  // A log that fails gets a warning, and no more lines from that process.
  void WriteLine(const std::string& process, const std::string& line);

 private:
  const std::string job_dir_;
  struct Log {
    std::unique_ptr<blob::LogFile> file;
    bool failed = false;
  };
  std::map<std::string, Log> logs_;
};

}  // namespace kvtrain
