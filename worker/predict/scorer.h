#pragma once

#include <memory>
#include <span>

#include "worker/data/dataset.h"
#include "worker/models/description.h"
#include "worker/predict/mapped_model.h"

namespace kvtrain {

// A built-in model's forward pass on the CPU, for one thread at a time.
class Scorer {
 public:
  // The model must outlive it.
  static absl::StatusOr<std::unique_ptr<Scorer>> Create(const MappedModel& model,
                                                        const ModelDescription& description);

  virtual ~Scorer() = default;

  // A dataset with the dimensions that Score takes, and no examples.
  virtual Dataset EmptyDataset() const = 0;
  // The most examples that Score takes.
  virtual size_t batch_size() const = 0;
  virtual absl::Status Score(const Dataset& data, std::span<const size_t> examples,
                             float* logits) = 0;
};

}  // namespace kvtrain
