#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/job/environment.h"
#include "tools/cli/arguments.h"
#include "worker/data/follow/followed_source.h"

namespace kvtrain {

// What --follow, --publish-every and --classes ask of `kvtrain train`.
struct FollowRequest {
  FollowedSource source;
  Duration publish_interval{};
  // This process is to copy its standard input to the spool, whose session `source` names.
  bool writes_spool = false;
};

// Whether the run follows its data: with --follow, or with --train -.
bool WantsToFollow(const Arguments& arguments);

// Returns nothing for a run that does not follow. `settings` must have the job's folder.
absl::StatusOr<std::optional<FollowRequest>> ReadFollowRequest(const Arguments& arguments,
                                                               const DataOptions& data,
                                                               const Environment& settings);

// The arguments for the workers of a cluster, which read the spool in place of standard input.
Arguments ForWorkers(Arguments arguments, const FollowRequest& request);

}  // namespace kvtrain
