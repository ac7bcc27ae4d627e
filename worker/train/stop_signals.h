// The signals that ask a training process to save its work and end.
#pragma once

namespace kvtrain::stop_signals {

// From now on SIGTERM, SIGHUP and a first SIGINT are only noted. The last two stay ignored if they
// are, as under nohup.
void Catch();

// The latest, or 0.
int Caught();

// Ends the process by the signal that was noted, or by SIGTERM if it went to another worker, so
// that whatever started the job does not take it for done.
void Raise();

}  // namespace kvtrain::stop_signals
