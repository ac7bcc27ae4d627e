// What each of a job's processes is started with.
#pragma once

#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "tools/launch/job_folder_lock.h"
#include "tools/launch/launch_options.h"

namespace kvtrain {

struct RoleSpec {
  proto::Role role;
  int rank;
  // Null for this host.
  const Host* host = nullptr;
  std::vector<std::string> argv;
  LaunchOptions::Variables environment;
};

class RoleSpecFactory {
 public:
  RoleSpecFactory(const LaunchOptions& options, const JobFolderLock& folder_lock);

  // The scheduler's address, or empty until it is known. A restarted scheduler listens there too.
  const std::string& scheduler() const { return scheduler_; }
  void set_scheduler(const std::string& address) { scheduler_ = address; }

  const Host* HostOf(proto::Role role, int rank) const;
  RoleSpec Make(proto::Role role, int rank) const;

 private:
  void DescribeScheduler(RoleSpec& spec) const;
  void DescribeServer(RoleSpec& spec) const;
  void DescribeWorker(RoleSpec& spec) const;

  const LaunchOptions& options_;
  const JobFolderLock& folder_lock_;
  // For programs that also use torch.distributed, whose rank 0 will listen there.
  const int master_port_;
  std::string scheduler_;
};

}  // namespace kvtrain
