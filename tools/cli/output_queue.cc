#include "tools/cli/output_queue.h"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kvstore/base/time.h"
#include "kvstore/transport/signal_free_thread.h"
#include "tools/cli/console.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxQueuedBytes = 16 << 20;
// A line that takes this long to write has no reader.
constexpr Duration kStuckAfter = std::chrono::seconds(1);

void WriteAll(int descriptor, std::string_view text) {
  for (ssize_t count = 0; !text.empty(); text.remove_prefix(count)) {
    count = write(descriptor, text.data(), text.size());
    if (count <= 0) return;
  }
}

}  // namespace

struct OutputQueue::State {
  void Run() {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return closed || !lines.empty(); });
      if (closed) return;
      const auto& [descriptor, line] = lines.front();
      lock.unlock();
      WriteAll(descriptor, line);
      lock.lock();
      bytes -= line.size();
      lines.pop_front();
      if (lines.empty() && dropped > 0) {
        Add(STDERR_FILENO, absl::StrCat(kWarningPrefix, std::exchange(dropped, 0),
                                        " lines were left out while nothing read the output\n"));
      }
      last_advance = Clock::now();
      changed.notify_all();
    }
  }

  void Add(int descriptor, std::string line) {
    if (lines.empty()) last_advance = Clock::now();
    bytes += line.size();
    lines.emplace_back(descriptor, std::move(line));
    changed.notify_all();
  }

  // Returns false if the reader is stuck before the queue has shrunk to `most` bytes.
  bool AwaitRoom(std::unique_lock<std::mutex>& lock, size_t limit) {
    while (bytes > limit && Clock::now() < last_advance + kStuckAfter) {
      changed.wait_until(lock, last_advance + kStuckAfter);
    }
    return bytes <= limit;
  }

  std::mutex mutex;
  std::condition_variable changed;
  // With their descriptors. The first stays here while it is written.
  std::deque<std::pair<int, std::string>> lines;
  size_t bytes = 0;
  size_t dropped = 0;
  Time last_advance;
  bool closed = false;
};

OutputQueue::OutputQueue() : state_(std::make_shared<State>()) {
  SignalFreeThread([state = state_] { state->Run(); }).detach();
}

OutputQueue::~OutputQueue() {
  const std::lock_guard lock(state_->mutex);
  state_->closed = true;
  state_->changed.notify_all();
}

void OutputQueue::Write(int descriptor, std::string line) {
  std::unique_lock lock(state_->mutex);
  if (state_->AwaitRoom(lock, kMaxQueuedBytes)) return state_->Add(descriptor, std::move(line));
  ++state_->dropped;
}

void OutputQueue::Drain(bool wait_if_stuck) {
  std::unique_lock lock(state_->mutex);
  if (state_->AwaitRoom(lock, 0) || !wait_if_stuck) return;
  state_->changed.wait(lock, [this] { return state_->bytes == 0; });
}

}  // namespace kvtrain
