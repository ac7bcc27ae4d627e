#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace kvtrain {

// Starts a thread with all signals blocked, so that they go to the program's own threads. Threads
// that it starts inherit this.
template <typename... Arguments>
std::thread SignalFreeThread(Arguments&&... arguments) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(std::forward<Arguments>(arguments)...);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace kvtrain
