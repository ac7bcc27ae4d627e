#include "server/thread_pool.h"

namespace kvtrain {

ThreadPool::ThreadPool(size_t size) {
  for (size_t number = 1; number < size; ++number)
    threads_.emplace_back(&ThreadPool::Work, this, number);
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    job_ = nullptr;
    ++jobs_;
  }
  started_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::Run(absl::FunctionRef<void(size_t)> job) {
  std::unique_lock lock(mutex_);
  job_ = &job;
  ++jobs_;
  working_ = threads_.size();
  lock.unlock();
  started_.notify_all();
  job(0);
  lock.lock();
  finished_.wait(lock, [this] { return working_ == 0; });
}

void ThreadPool::Work(size_t number) {
  std::unique_lock lock(mutex_);
  for (uint64_t done = 0;; ++done) {
    started_.wait(lock, [&] { return jobs_ > done; });
    const absl::FunctionRef<void(size_t)>* job = job_;
    if (job == nullptr) return;
    lock.unlock();
    (*job)(number);
    lock.lock();
    if (--working_ == 0) finished_.notify_one();
  }
}

}  // namespace kvtrain
