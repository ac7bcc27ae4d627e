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

// `hosts` is indexed by server rank. A backup goes to another host than its primary if possible.
void PlaceAtStart(size_t partitions, std::span<const std::string> hosts,
                  proto::Membership& membership);

// How many queues each server of a job has, if none has fewer than `threads` threads.
size_t ChooseQueues(size_t threads, size_t servers, size_t partitions);

// Brings each partition a step closer to its first primary, if that rank is in the job again: it
// becomes the learner, and once it is the backup, a handover begins.
void ReturnPrimaries(proto::Membership& membership);

// Chooses learners for partitions that lack a backup, and for those whose backup would be better on
// another server.
void ChooseLearners(std::span<const std::string> hosts, proto::Membership& membership);

// Makes a learner the backup, unless the plan for its partition has changed since.
void ConfirmLearner(uint32_t server, const proto::Rebuilt& rebuilt, proto::Membership& membership);

// Swaps the primary `server` and the backup, unless the handover has been called off since.
void CompleteHandover(uint32_t server, const proto::Drained& drained,
                      proto::Membership& membership);

// Promotes the backups of the server's primaries. The server must not hold any last copy.
void RemoveServer(uint32_t server, proto::Membership& membership);

// How many partitions have their only complete copy on `server`.
size_t CountLastCopies(uint32_t server, const proto::Membership& membership);
// By rank: whether a server has the other complete copy of one of `server`'s partitions.
std::vector<bool> PartnersOf(uint32_t server, const proto::Membership& membership);

}  // namespace kvtrain
