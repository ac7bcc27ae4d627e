// For LD_PRELOAD: each fsync first takes SLOW_DISK_MS milliseconds.
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" [[gnu::visibility("default")]] int fsync(int descriptor) {
  if (const char* delay = std::getenv("SLOW_DISK_MS")) {
    std::this_thread::sleep_for(std::chrono::milliseconds(std::atoi(delay)));
  }
  return static_cast<int>(syscall(SYS_fsync, descriptor));
}
