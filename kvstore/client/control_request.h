// Requests that belong to no key: barriers, joins, and the steps of a save or a load.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/client/catalog.h"
#include "proto/data.pb.h"

namespace kvtrain {

struct Session;

// Submits a BARRIER, a JOIN or a LEAVE, behind any optimizer settings that have yet to be sent.
Catalog::Prepared SubmitBoundary(Session& session, proto::Request::Action action,
                                 const BoundaryOptions& options = {});

// Builds a request of a save or a load. USE_FILES, POLL_SAVE and LOAD go to every partition, and
// the others to partition 0. Only a REPORT_SAVE has an outcome.
std::shared_ptr<Operation> MakeControlRequest(const Catalog& catalog, proto::Request::Action action,
                                              std::string task, proto::Outcome outcome = {});

// Sends such a request and waits. Returns the replies by partition, or the first error once all
// partitions have answered.
absl::StatusOr<std::vector<proto::Reply>> RunControlRequest(Session& session,
                                                            proto::Request::Action action,
                                                            std::string task);

}  // namespace kvtrain
