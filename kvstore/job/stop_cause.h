#pragma once

namespace kvtrain {

// What a trainer aborts its job with once it has saved. The scheduler and the servers tell a stop
// from a failure by these words.
constexpr const char* kStoppedBySignal = "stopped by a signal; a checkpoint was saved";

}  // namespace kvtrain
