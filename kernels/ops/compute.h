// The operations that layers run on the CPU or a GPU. C++17, for nvcc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "kernels/device.h"
#include "kernels/ops/kernel_runner.h"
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

// Work that is repeated at every step. A GPU captures it as a CUDA graph, and then replays that.
class Graph {
 public:
  virtual ~Graph() = default;

  // Runs with the same `variant` must make the same calls, with the same pointers, because after
  // the first the work itself may not be called. It must not move values to or from the host.
  virtual void Run(size_t variant) = 0;

  // Makes the later work of store_device() wait for the last Run, but for nothing queued after it.
  virtual void ReleaseToStore() {}
};

// A KernelRunner with the operations that come from libraries, under the same rules.
class Compute : public KernelRunner {
 public:
  // device()'s memory, for the KVStore. On a GPU it has a stream of its own, so that gradients
  // leave while the backward pass goes on.
  virtual Device& store_device() { return device(); }

  // The matrix product out = a b.
  virtual void Multiply(const Matrix& a, const Matrix& b, float* out) = 0;

  // Primitives and graphs must not outlive this object.
  virtual std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                             size_t batch) = 0;
  virtual std::unique_ptr<Graph> Capture(std::function<void()> work) = 0;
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
