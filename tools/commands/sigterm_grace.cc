#include "tools/commands/sigterm_grace.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string_view>

namespace kvtrain {
namespace {

std::atomic<unsigned> grace_seconds = 0;
// The first stop signal that arrived, or 0.
std::atomic<int> deferred_signal = 0;

void DieOfSignal(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  // A container's first process is spared the signals that it does not handle.
  if (getpid() == 1) _exit(128 + signal);
}

void OnStopSignal(int signal) {
  if (int none = 0; !deferred_signal.compare_exchange_strong(none, signal)) {
    // A terminal that closes sends SIGHUP twice.
    if (signal != SIGHUP) DieOfSignal(signal);
    return;
  }
  const std::string_view name = signal == SIGTERM  ? "got SIGTERM"
                                : signal == SIGINT ? "got SIGINT"
                                                   : "got SIGHUP";
  constexpr std::string_view kNote =
      "; staying so that the workers can save or partitions can move (a second one ends this at "
      "once)\n";
  for (const std::string_view text : {name, kNote}) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  }
  alarm(grace_seconds);
}

}  // namespace

void DeferStopSignals(Duration grace) {
  const auto seconds =
      static_cast<unsigned>(std::chrono::ceil<std::chrono::seconds>(grace).count());
  if (seconds == 0 || grace_seconds.exchange(seconds) != 0) return;
  std::signal(SIGALRM, [](int /*signal*/) { DieOfSignal(deferred_signal); });
  std::signal(SIGTERM, OnStopSignal);
  for (const int signal : {SIGINT, SIGHUP}) {
    // A signal that was ignored, as under nohup, stays ignored.
    if (std::signal(signal, OnStopSignal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void DeferSigterm() {
  int none = 0;
  deferred_signal.compare_exchange_strong(none, SIGTERM);
}

bool HasDeferredSigterm() { return deferred_signal == SIGTERM; }

void RenewGrace() { alarm(grace_seconds); }

void RaiseDeferredSignal() {
  if (deferred_signal != 0) DieOfSignal(deferred_signal);
}

}  // namespace kvtrain
