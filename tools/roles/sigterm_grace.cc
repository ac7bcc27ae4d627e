#include "tools/roles/sigterm_grace.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string_view>

namespace kvtrain {
namespace {

std::atomic<unsigned> grace_seconds = 0;
std::atomic<bool> terminated = false;

void DieOfSigterm(int /*signal*/) {
  std::signal(SIGTERM, SIG_DFL);
  std::raise(SIGTERM);
  // A container's first process is spared the signals that it does not handle.
  if (getpid() == 1) _exit(128 + SIGTERM);
}

void OnSigterm(int signal) {
  if (terminated.exchange(true)) return DieOfSigterm(signal);
  constexpr std::string_view kNote =
      "got SIGTERM; staying so that the workers can save (a second one ends this at once)\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kNote.data(), kNote.size());
  alarm(grace_seconds);
}

}  // namespace

void OutlastSigterm(Duration grace) {
  const auto seconds =
      static_cast<unsigned>(std::chrono::ceil<std::chrono::seconds>(grace).count());
  if (seconds == 0 || grace_seconds.exchange(seconds) != 0) return;
  std::signal(SIGALRM, DieOfSigterm);
  std::signal(SIGTERM, OnSigterm);
}

void HonourSigterm() {
  if (terminated) DieOfSigterm(SIGTERM);
}

}  // namespace kvtrain
