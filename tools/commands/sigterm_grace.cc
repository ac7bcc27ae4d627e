#include "tools/commands/sigterm_grace.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string_view>

namespace kvtrain {
namespace {

std::atomic<unsigned> grace_seconds = 0;
// The first that came, or 0.
std::atomic<int> put_off = 0;

void DieOf(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  // A container's first process is spared the signals that it does not handle.
  if (getpid() == 1) _exit(128 + signal);
}

void OnStopSignal(int signal) {
  if (int none = 0; !put_off.compare_exchange_strong(none, signal)) {
    // A terminal that closes sends two.
    if (signal != SIGHUP) DieOf(signal);
    return;
  }
  const std::string_view name = signal == SIGTERM  ? "got SIGTERM"
                                : signal == SIGINT ? "got SIGINT"
                                                   : "got SIGHUP";
  constexpr std::string_view kNote =
      "; staying so that the workers can save (a second one ends this at once)\n";
  for (const std::string_view text : {name, kNote}) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  }
  alarm(grace_seconds);
}

}  // namespace

void OutlastSigterm(Duration grace) {
  const auto seconds =
      static_cast<unsigned>(std::chrono::ceil<std::chrono::seconds>(grace).count());
  if (seconds == 0 || grace_seconds.exchange(seconds) != 0) return;
  std::signal(SIGALRM, [](int /*signal*/) { DieOf(put_off); });
  std::signal(SIGTERM, OnStopSignal);
  for (const int signal : {SIGINT, SIGHUP}) {
    // As under nohup.
    if (std::signal(signal, OnStopSignal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void HonourSigterm() {
  if (put_off != 0) DieOf(put_off);
}

}  // namespace kvtrain
