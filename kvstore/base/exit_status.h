#pragma once

namespace kvtrain {

// Makes this process exit with 1 where it would exit with 0. It is for a failure that has no caller
// to be returned to, such as that of closing a store which is being destroyed.
void FailExitStatus();

}  // namespace kvtrain
