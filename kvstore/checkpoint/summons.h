#pragma once

#include <string>

namespace kvtrain {

struct Session;

// Does the part of a worker that waits in join() in the save that `summons` describes. It is called
// on that thread, without the session's lock, once for each summons, and must not use the servers.
void AnswerSummons(Session& session, const std::string& summons);

}  // namespace kvtrain
