#pragma once

#include <cstddef>
#include <functional>
#include <utility>

namespace kvtrain {

// Called every so often while long work on the data advances, on the thread that does the work. It
// may be called thousands of times a second, and may be empty.
using OnProgress = std::function<void()>;

// Counts small pieces of work, such as records, and reports progress after every few.
class ProgressCounter {
 public:
  explicit ProgressCounter(OnProgress on_progress) : on_progress_(std::move(on_progress)) {}

  void Add() {
    if (count_++ % kPiecesPerReport == 0 && on_progress_) on_progress_();
  }

 private:
  static constexpr size_t kPiecesPerReport = 256;

  OnProgress on_progress_;
  size_t count_ = 0;
};

}  // namespace kvtrain
