#pragma once

#include <string>

namespace kvtrain {

struct Session;

// Does the part of a worker that waits in join() in the save that `save_request` describes. It is
// called on that thread, without the session's lock, once for each save request, and must not use
// the servers.
void AnswerSaveRequest(Session& session, const std::string& save_request);

}  // namespace kvtrain
