#include "tools/http/request_queue.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "kvstore/transport/signal_free_thread.h"

namespace kvtrain {
namespace {

// A larger request fills the matrix products by itself, and would only delay those beside it.
constexpr size_t kMaxBatchBytes = 64 << 10;

HttpResponse Overloaded() { return HttpResponse::Error(503, "the server is overloaded"); }

}  // namespace

RequestQueue::RequestQueue(const Options& options, HttpHandler& handler,
                           std::function<void(Batch)> on_answered)
    : options_(options), handler_(handler), on_answered_(std::move(on_answered)) {
  for (int i = 0; i < options.threads; ++i) {
    threads_.push_back(SignalFreeThread([this] {
      for (Batch batch = Take(); !batch.empty(); batch = Take()) {
        Answer(batch);
        on_answered_(std::move(batch));
      }
    }));
  }
}

RequestQueue::~RequestQueue() {
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool RequestQueue::Offer(HttpExchange& exchange) {
  const std::lock_guard lock(mutex_);
  if (waiting_.size() >= options_.max_requests ||
      (!waiting_.empty() && exchange.received - waiting_.front()->received > options_.max_wait)) {
    exchange.response = Overloaded();
    return false;
  }
  waiting_.push_back(&exchange);
  return true;
}

RequestQueue::Batch RequestQueue::Take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return is_closed_ || !waiting_.empty(); });
  Batch batch;
  for (size_t bytes = 0; !waiting_.empty() && batch.size() < options_.max_batch;) {
    bytes += waiting_.front()->request.body.size();
    if (!batch.empty() && bytes > kMaxBatchBytes) break;
    batch.push_back(waiting_.front());
    waiting_.pop_front();
  }
  const bool has_more = !waiting_.empty();
  lock.unlock();
  if (has_more) Wake();
  return batch;
}

void RequestQueue::Answer(const Batch& batch) const {
  const Time oldest = Clock::now() - options_.max_wait;
  auto fresh = batch.begin();
  for (; fresh != batch.end() && (*fresh)->received < oldest; ++fresh)
    (*fresh)->response = Overloaded();
  if (fresh == batch.end()) return;
  try {
    handler_.Answer({fresh, batch.end()});
  } catch (const std::exception& error) {
    for (; fresh != batch.end(); ++fresh)
      (*fresh)->response = HttpResponse::Error(500, error.what());
  }
}

}  // namespace kvtrain
