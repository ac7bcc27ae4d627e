#include "kvstore/client/control_request.h"

#include <utility>

#include "kvstore/client/session.h"

namespace kvtrain {

using proto::Request;

Catalog::Prepared SubmitBoundary(Session& session, Request::Action action,
                                 const BoundaryOptions& options) {
  return session.Submit([&](Catalog& catalog) -> Catalog::Prepared {
    KVTRAIN_TRY(session.Announce(/*only_first=*/false));
    const std::shared_ptr<Operation> operation = catalog.Control(action);
    operation->control.closed = !options.admits;
    return operation;
  });
}

std::shared_ptr<Operation> MakeControlRequest(const Catalog& catalog, Request::Action action,
                                              std::string task, proto::Outcome outcome) {
  std::shared_ptr<Operation> operation = catalog.Control(action);
  if (action != Request::USE_FILES && action != Request::POLL_SAVE && action != Request::LOAD)
    operation->parts.resize(1);
  operation->control.task = std::move(task);
  operation->control.outcome = std::move(outcome);
  operation->control.replies.resize(operation->parts.size());
  return operation;
}

absl::StatusOr<std::vector<proto::Reply>> RunControlRequest(Session& session,
                                                            Request::Action action,
                                                            std::string task) {
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> operation,
                 session.Run([&](Catalog& catalog) -> Catalog::Prepared {
                   return MakeControlRequest(catalog, action, std::move(task));
                 }));
  return std::move(operation->control.replies);
}

}  // namespace kvtrain
