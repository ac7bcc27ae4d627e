// Which servers have a copy of a partition.
#pragma once

#include <cstdint>

#include "proto/control.pb.h"

namespace kvtrain {

inline bool IsBackup(uint32_t server, const proto::Placement& placement) {
  return placement.has_backup() && placement.backup() == server;
}

inline bool IsLearner(uint32_t server, const proto::Placement& placement) {
  return placement.has_learner() && placement.learner() == server;
}

inline bool HasCompleteCopy(uint32_t server, const proto::Placement& placement) {
  return placement.primary() == server || IsBackup(server, placement);
}

inline bool HasCopy(uint32_t server, const proto::Placement& placement) {
  return HasCompleteCopy(server, placement) || IsLearner(server, placement);
}

}  // namespace kvtrain
