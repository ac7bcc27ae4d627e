#include "kvstore/client/errand.h"

#include <utility>

#include "kvstore/client/session.h"

namespace kvtrain {

absl::StatusOr<ErrandResult> RunErrand(Session& session, proto::Request::Action action,
                                       std::string task) {
  const auto prepare = [&](Catalog& catalog) -> Catalog::Prepared {
    const std::shared_ptr<Operation> errand = catalog.Control(action);
    if (action == proto::Request::SUMMON) errand->parts.resize(1);
    errand->control.task = std::move(task);
    errand->control.replies.resize(errand->parts.size());
    return errand;
  };
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> errand, session.Submit(prepare));
  KVTRAIN_TRY(session.driver.Wait(*errand));
  ErrandResult result;
  for (const proto::Reply& reply : errand->control.replies) {
    result.results.push_back(reply.result());
    result.joined.insert(result.joined.end(), reply.joined().begin(), reply.joined().end());
  }
  return result;
}

}  // namespace kvtrain
