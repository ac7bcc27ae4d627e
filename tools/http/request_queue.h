#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "tools/http/http_handler.h"

namespace kvtrain {

// Whole requests, and the threads that answer them. A thread takes the requests that are there as
// one batch, and never waits for more. Overload is answered with 503. Thread-safe.
class RequestQueue {
 public:
  struct Options {
    int threads = 0;
    size_t max_requests = 1024;
    Duration max_wait = std::chrono::seconds(1);
    size_t max_batch = 32;
  };
  using Batch = std::vector<HttpExchange*>;

  // `on_answered` is called on the queue's threads.
  RequestQueue(const Options& options, HttpHandler& handler,
               std::function<void(Batch)> on_answered);
  // The queue must be empty.
  ~RequestQueue();

  // Either takes the exchange, or sets its response and returns false. It wakes no thread, so that
  // requests that arrive together make one batch.
  bool Offer(HttpExchange& exchange);
  void Wake() { changed_.notify_one(); }

 private:
  // Empty once the queue is closed.
  Batch Take();
  void Answer(const Batch& batch) const;

  const Options options_;
  HttpHandler& handler_;
  const std::function<void(Batch)> on_answered_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<HttpExchange*> waiting_;
  bool is_closed_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace kvtrain
