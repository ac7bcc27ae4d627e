#include "kvstore/base/exit_status.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace kvtrain {
namespace {

// A forked child inherits the exit handler, but not the failure.
std::atomic<pid_t> failed_process = 0;

// Exit handlers run in reverse order, so this early one comes after the destructors of statics.
[[gnu::constructor(101)]] void InstallExitHandler() {
  on_exit(
      [](int status, void* /*argument*/) {
        if (status != 0 || failed_process != getpid()) return;
        std::fflush(nullptr);
        _exit(1);
      },
      nullptr);
}

}  // namespace

void FailExitStatus() { failed_process = getpid(); }

}  // namespace kvtrain
