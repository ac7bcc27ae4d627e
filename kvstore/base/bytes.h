// Tensor bytes that pass between threads and sockets without being copied.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

namespace kvtrain {

// An unchanging run of bytes, at any alignment, that keeps its memory alive.
class Bytes {
 public:
  Bytes() = default;
  template <typename Owner>
  Bytes(const std::shared_ptr<Owner>& owner, const void* data, size_t size)
      : data_(owner, static_cast<const std::byte*>(data)), size_(size) {}

  const std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Bytes Slice(size_t offset, size_t size) const { return {data_, data() + offset, size}; }

 private:
  std::shared_ptr<const std::byte> data_;
  size_t size_ = 0;
};

// Whether `pointer` is the last owner, so that the object may be written to again.
template <typename T>
bool IsLastOwner(const std::shared_ptr<T>& pointer) {
  if (pointer.use_count() != 1) return false;
  // use_count() is a relaxed read. Copying the pointer also orders this thread after the other
  // owners' last use.
  return std::shared_ptr<T>(pointer) != nullptr;
}

class Arena;

// A frame in an arena reaches the host's other processes without a copy. With no arena, or a full
// one, it comes from the heap.
std::shared_ptr<std::byte[]> AllocateFrame(size_t size, Arena* arena);

// Memory that is filled and then handed out as Bytes, and reused once they are all gone.
class Buffer {
 public:
  // Returns room for `size` bytes, with undefined contents.
  std::byte* Prepare(size_t size, Arena* arena = nullptr) {
    if (size > capacity_ || !IsLastOwner(memory_)) {
      if (size > capacity_) capacity_ = std::max(size, capacity_ + capacity_ / 2);
      memory_ = AllocateFrame(capacity_, arena);
    }
    return memory_.get();
  }

  Bytes Slice(size_t offset, size_t size) const { return {memory_, memory_.get() + offset, size}; }

 private:
  std::shared_ptr<std::byte[]> memory_;
  size_t capacity_ = 0;
};

inline Bytes CopyOf(const void* data, size_t size) {
  Buffer buffer;
  std::copy_n(static_cast<const std::byte*>(data), size, buffer.Prepare(size));
  return buffer.Slice(0, size);
}

}  // namespace kvtrain
