#pragma once

#include <span>

#include "proto/control.pb.h"
#include "scheduler/placement.h"

namespace kvtrain {

// Sets the destinations of as few partitions as it takes to leave every server that takes copies
// with the same number of primaries, give or take one, and the others with none.
void ChooseDestinations(std::span<const ServerState> servers, proto::Membership& membership);

// Moves the primaries of leaving servers only where that takes no new copy: to their backups.
void DrainToBackups(std::span<const ServerState> servers, proto::Membership& membership);

}  // namespace kvtrain
