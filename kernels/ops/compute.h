// What layers compute with. C++17, for nvcc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "kernels/device.h"
#include "kernels/ops/kernel.h"
#include "kernels/ops/primitive.h"

namespace kvtrain {

// A row-major matrix, as it is stored, and whether to use its transpose.
struct Matrix {
  Matrix Transposed() const { return {values, rows, columns, !transposed}; }
  size_t UsedRows() const { return transposed ? columns : rows; }
  size_t UsedColumns() const { return transposed ? rows : columns; }

  const float* values = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  bool transposed = false;
};

// Where each of the distinct ids of a list occurs in it.
struct IdGroups {
  void Reserve(Device& device, size_t list_length, size_t scratch_bytes) {
    ids.Reserve(device, list_length);
    offsets.Reserve(device, list_length + 1);
    positions.Reserve(device, list_length);
    scratch.Reserve(device, scratch_bytes);
  }

  size_t count = 0;
  // Rising.
  DeviceArray<uint64_t> ids;
  // Id i is at the positions from positions[offsets[i]] up to positions[offsets[i + 1]], rising.
  DeviceArray<uint64_t> offsets;
  DeviceArray<uint64_t> positions;
  DeviceArray<char> scratch;
};

// Work that is done again and again. A GPU records it as a graph, and then launches only that.
class Routine {
 public:
  virtual ~Routine() = default;

  // Runs with the same `variant` must make the same calls, with the same pointers, because after
  // the first the work itself may not be called. It must not move values to or from the host.
  virtual void Run(size_t variant) = 0;

  // Makes the later work of store_device() wait for the last Run, but for nothing after it.
  virtual void HandOver() {}
};

// Thread-safe. All pointers are to device()'s memory, calls take effect in order with device()'s,
// and failures show in device().Error().
class Compute {
 public:
  virtual ~Compute() = default;

  virtual Device& device() = 0;

  // The same memory, for the KVStore. On a GPU it has a stream of its own, so that gradients leave
  // while the backward pass goes on.
  virtual Device& store_device() { return device(); }

  virtual void Run(const ops::Kernel& kernel) = 0;

  // out = a b
  virtual void Multiply(const Matrix& a, const Matrix& b, float* out) = 0;

  // Reuses the memory of `groups`. Takes fewer than 2^31 ids.
  virtual void GroupIds(const uint64_t* ids, size_t count, IdGroups& groups) = 0;

  // Primitives and routines must not outlive this object.
  virtual std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                             size_t batch) = 0;
  virtual std::unique_ptr<Routine> Record(std::function<void()> work) = 0;
};

// The processors that share one worker's batches: the CPU, or one or more GPUs. One thread may use
// it at a time. The collectives take a buffer from each member, and do nothing in a group of one.
class ComputeGroup {
 public:
  using Members = std::vector<std::unique_ptr<Compute>>;

  explicit ComputeGroup(Members members) : members_(std::move(members)) {}
  virtual ~ComputeGroup() = default;

  size_t size() const { return members_.size(); }
  Compute& operator[](size_t index) const { return *members_[index]; }

  // Adds the other buffers to the first, in order with each member's store_device().
  virtual void Reduce(float* const* /*buffers*/, size_t /*count*/) {}
  // Copies the first buffer to the others, in order with each member's device().
  virtual void Broadcast(float* const* /*buffers*/, size_t /*count*/) {}

 private:
  Members members_;
};

}  // namespace kvtrain
