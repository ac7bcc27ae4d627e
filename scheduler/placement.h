// Which servers hold each partition. These functions change a membership, whose epoch the caller
// has already raised, and depend on nothing else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "proto/control.pb.h"

namespace kvtrain {

// `hosts` is by server rank. A second copy goes to another host where there is one.
void PlaceAtStart(size_t partitions, std::span<const std::string> hosts,
                  proto::Membership& membership);

// Chooses learners for partitions that lack a second copy, and for those whose second copy would be
// better elsewhere. A primary never leaves a server that is in the job.
void ChooseLearners(std::span<const std::string> hosts, proto::Membership& membership);

// Makes a learner the backup, unless the plan for its partition has changed since.
void ConfirmLearner(uint32_t server, const proto::Rebuilt& rebuilt, proto::Membership& membership);

// The server has no last copies. Its backups become primaries.
void RemoveServer(uint32_t server, proto::Membership& membership);

size_t CountLastCopies(uint32_t server, const proto::Membership& membership);
// By rank: whether a server has the other complete copy of one of `server`'s partitions.
std::vector<bool> PartnersOf(uint32_t server, const proto::Membership& membership);

}  // namespace kvtrain
