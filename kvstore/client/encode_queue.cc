#include "kvstore/client/encode_queue.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/interruptible_wait.h"
#include "kvstore/client/tensor_access.h"
#include "kvstore/transport/signal_free_thread.h"

namespace kvtrain {

EncodeQueue::EncodeQueue(ClientDriver& driver, Member& member, InterruptCheck check_interrupt)
    : driver_(driver), member_(member), check_interrupt_(std::move(check_interrupt)) {}

EncodeQueue::~EncodeQueue() {
  if (!thread_.joinable()) return;
  // The thread may be waiting for the driver to take an operation.
  driver_.Stop(absl::CancelledError("the store was destroyed"));
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  changed_.notify_all();
  thread_.join();
}

absl::Status EncodeQueue::Submit(const std::shared_ptr<Operation>& operation) {
  std::unique_lock lock(mutex_);
  if (held_.empty() && !operation->encode) {
    lock.unlock();
    return driver_.Submit(operation);
  }
  if (!thread_.joinable()) thread_ = SignalFreeThread([this] { Run(); });
  held_.push_back(operation);
  ++submitted_;
  if (operation->encode && std::ranges::count(devices_, operation->encode->device) == 0) {
    devices_.push_back(operation->encode->device);
  }
  if (operation->key != nullptr && ++operation->key->held_operations > kRoundWindow) {
    crowded_until_ = submitted_;
  }
  return absl::OkStatus();
}

void EncodeQueue::Launch() {
  std::unique_lock lock(mutex_);
  if (launched_ == submitted_) return;
  launched_ = submitted_;
  const std::vector<Device*> devices = std::exchange(devices_, {});
  lock.unlock();
  for (Device* device : devices) device->Flush();
  changed_.notify_all();
}

bool EncodeQueue::Drain() {
  std::unique_lock lock(mutex_);
  if (held_.empty()) return false;
  lock.unlock();
  Launch();
  lock.lock();
  const absl::Status interruption = InterruptibleWait(
      changed_, lock, check_interrupt_, [this, end = launched_] { return passed_on_ >= end; });
  lock.unlock();
  if (!interruption.ok()) Fail(interruption);
  return true;
}

bool EncodeQueue::IsCrowded() {
  const std::lock_guard lock(mutex_);
  return passed_on_ < crowded_until_;
}

std::vector<EncodeQueue::Encoded> EncodeQueue::TakeEncoded() {
  const std::lock_guard lock(mutex_);
  return std::exchange(encoded_, {});
}

void EncodeQueue::Run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return stopping_ || passed_on_ < launched_; });
    if (stopping_) return;
    std::shared_ptr<Operation> operation = held_.front();
    Key* const key = operation->key;
    // Now, because a key whose declaration fails is gone once the driver has answered.
    if (key != nullptr) --key->held_operations;
    lock.unlock();
    if (const auto encode = std::exchange(operation->encode, std::nullopt)) {
      const EncodeCounts counts = encode->readback->Finish(encode->out);
      if (const absl::Status status = CheckDevice(encode->device); !status.ok()) Fail(status);
      const std::lock_guard noting(mutex_);
      encoded_.push_back({key, encode->codec, counts});
    }
    // It fails only once the job has ended, which every wait then reports.
    driver_.Submit(std::exchange(operation, nullptr)).IgnoreError();
    lock.lock();
    held_.pop_front();
    ++passed_on_;
    changed_.notify_all();
  }
}

void EncodeQueue::Fail(const absl::Status& cause) {
  member_.End(cause);
  driver_.Stop(cause);
}

}  // namespace kvtrain
