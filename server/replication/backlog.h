#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kvtrain {

// The work that a queue's backups have confirmed and have yet to do. Its tasks run one at a time
// and in order, on whichever thread asks. After one has failed, the rest are dropped. Thread-safe.
class Backlog {
 public:
  using Task = std::function<absl::Status()>;

  // `bytes` is the memory that the task holds. Returns the task's number, from 1.
  uint64_t Add(Task task, size_t bytes);

  // These two run tasks, or wait for the thread that does.
  void RunThrough(uint64_t number);
  void RunDownTo(size_t bytes);
  // Runs tasks as they come, until Close.
  void RunUntilClosed();
  void Close();

  // How many tasks have been added, and how many of them are over.
  uint64_t added() const;
  uint64_t done() const;
  absl::Status failure() const;

 private:
  struct Entry {
    Task task;
    size_t bytes;
  };

  void RunUntil(absl::FunctionRef<bool()> enough);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // A task stays here while it runs.
  std::deque<Entry> entries_;
  size_t bytes_ = 0;
  uint64_t done_ = 0;
  bool running_ = false;
  bool closed_ = false;
  absl::Status failure_;
};

}  // namespace kvtrain
