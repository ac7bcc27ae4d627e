// Which servers hold each partition. These functions change a membership, whose epoch the caller
// has already raised, and depend on nothing else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "proto/control.pb.h"
#include "scheduler/job_shape.h"

namespace kvtrain {

// What placement needs to know of the server that has a rank.
struct ServerState {
  std::string host;
  // False if the rank is vacant or its server is leaving.
  bool takes_copies = false;
};

// Deals the partitions to the job's starting servers in turn. `servers` is indexed by rank. A
// backup goes to another host than its primary if possible.
void PlaceAtStart(size_t partitions, std::span<const ServerState> servers,
                  proto::Membership& membership);

// How many queues each server of a job has, if none has fewer than `threads` threads.
size_t ChooseQueues(size_t threads, const JobShape& shape);

// The most copies that one of so many servers has if they are spread evenly.
size_t CopiesPerServer(size_t partitions, size_t replicas, size_t servers);

// Brings each partition a step closer to an even spread of primaries and backups over the servers
// that take copies. Each has room for `max_copies`. If that is too few, no new copy is begun.
void Rebalance(std::span<const ServerState> servers, size_t max_copies,
               proto::Membership& membership);

// The partitions of `primary` whose backups are to be dropped: with one replica those that a move
// has left behind, and with two those on a leaving server that no other can replace.
std::vector<int> FindSpareBackups(uint32_t primary, absl::FunctionRef<bool(uint32_t)> is_leaving,
                                  const proto::Membership& membership);

// Makes a learner the backup, unless the plan for its partition has changed since.
void ConfirmLearner(uint32_t server, const proto::Rebuilt& rebuilt, proto::Membership& membership);

// Swaps the primary `server` and the backup, unless the handover has been called off since.
void CompleteHandover(uint32_t server, const proto::Drained& drained,
                      proto::Membership& membership);

// Promotes the backups of the server's primaries. The server must not hold any last copy.
void RemoveServer(uint32_t server, proto::Membership& membership);

// Whether `server` is a primary, a backup or a learner of any partition.
bool HoldsCopies(uint32_t server, const proto::Membership& membership);
// How many partitions have their only complete copy on `server`.
size_t CountLastCopies(uint32_t server, const proto::Membership& membership);
// By rank: whether a server has the other complete copy of one of `server`'s partitions.
std::vector<bool> PartnersOf(uint32_t server, const proto::Membership& membership);

}  // namespace kvtrain
