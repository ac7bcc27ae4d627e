#include "worker/train/stop_signals.h"

#include <atomic>
#include <csignal>

namespace kvtrain::stop_signals {
namespace {

std::atomic<int> caught_signal = 0;

void NoteSignal(int signal) {
  caught_signal = signal;
  if (signal == SIGINT) std::signal(SIGINT, SIG_DFL);
}

}  // namespace

void Catch() {
  std::signal(SIGTERM, NoteSignal);
  for (const int signal : {SIGINT, SIGHUP}) {
    if (std::signal(signal, NoteSignal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

int Caught() { return caught_signal; }

void Raise() {
  const int signal = Caught() != 0 ? Caught() : SIGTERM;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace kvtrain::stop_signals
