#include "server/replication/backlog.h"

#include <utility>

namespace kvtrain {
namespace {

// Counted for every task, so that the backlog's bytes bound its length too.
constexpr size_t kTaskBytes = 4 << 10;

}  // namespace

uint64_t Backlog::Add(Task task, size_t bytes) {
  std::unique_lock lock(mutex_);
  entries_.push_back({std::move(task), bytes + kTaskBytes});
  bytes_ += entries_.back().bytes;
  const uint64_t number = done_ + entries_.size();
  lock.unlock();
  changed_.notify_all();
  return number;
}

void Backlog::RunUntil(absl::FunctionRef<bool()> enough) {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return enough() || (!running_ && !entries_.empty()); });
    if (enough()) return;
    running_ = true;
    Task task = std::move(entries_.front().task);
    const bool dropped = !failure_.ok();
    lock.unlock();
    const absl::Status status = dropped ? absl::OkStatus() : task();
    task = nullptr;
    lock.lock();
    failure_.Update(status);
    bytes_ -= entries_.front().bytes;
    entries_.pop_front();
    ++done_;
    running_ = false;
    changed_.notify_all();
  }
}

void Backlog::RunThrough(uint64_t number) {
  RunUntil([&] { return done_ >= number || entries_.empty(); });
}

void Backlog::RunDownTo(size_t bytes) {
  RunUntil([&] { return bytes_ <= bytes; });
}

void Backlog::RunUntilClosed() {
  RunUntil([this] { return closed_; });
}

void Backlog::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

uint64_t Backlog::added() const {
  const std::lock_guard lock(mutex_);
  return done_ + entries_.size();
}

uint64_t Backlog::done() const {
  const std::lock_guard lock(mutex_);
  return done_;
}

absl::Status Backlog::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace kvtrain
