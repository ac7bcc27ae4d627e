#include "kvstore/client/control_request.h"

#include <utility>

#include "kvstore/client/session.h"

namespace kvtrain {

absl::StatusOr<ControlResult> RunControlRequest(Session& session, proto::Request::Action action,
                                                std::string task) {
  const auto prepare = [&](Catalog& catalog) -> Catalog::Prepared {
    const std::shared_ptr<Operation> operation = catalog.Control(action);
    if (action == proto::Request::REQUEST_SAVE) operation->parts.resize(1);
    operation->control.task = std::move(task);
    operation->control.replies.resize(operation->parts.size());
    return operation;
  };
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> operation, session.Submit(prepare));
  KVTRAIN_TRY(session.driver.Wait(*operation));
  ControlResult result;
  for (const proto::Reply& reply : operation->control.replies) {
    result.results.push_back(reply.result());
    result.joined.insert(result.joined.end(), reply.joined().begin(), reply.joined().end());
  }
  return result;
}

}  // namespace kvtrain
