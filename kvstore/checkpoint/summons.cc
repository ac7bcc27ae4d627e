#include "kvstore/checkpoint/summons.h"

namespace kvtrain {

void AnswerSummons(Session& /*session*/, const std::string& /*summons*/) {}

}  // namespace kvtrain
