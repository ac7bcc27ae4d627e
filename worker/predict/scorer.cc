#include "worker/predict/scorer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/open/open_compute.h"
#include "kvstore/base/status.h"
#include "kvstore/client/tensor_access.h"
#include "kvstore/format/finite_check.h"
#include "worker/models/factor_network.h"
#include "worker/models/layers/layer_stack.h"
#include "worker/models/recipes.h"
#include "worker/models/target_statistics.h"

namespace kvtrain {
namespace {

constexpr size_t kImageBatch = 64;

absl::Status LoadParameter(const MappedModel& model, const Parameter& parameter) {
  const auto found = model.dense.find(parameter.name);
  std::vector<std::byte> bytes;
  if (found != model.dense.end() && found->second.shape == parameter.shape) {
    for (const auto& chunk : found->second.chunks)
      bytes.insert(bytes.end(), chunk.begin(), chunk.end());
  }
  if (bytes.size() != parameter.values.size() * sizeof(float)) {
    return Invalid("it lacks ", Quoted(parameter.name), " as F32 [",
                   absl::StrJoin(parameter.shape, ", "), "]");
  }
  if (!AllFinite({.dtype = "F32", .bytes = bytes}))
    return Invalid(Quoted(parameter.name), " is not finite");
  parameter.values.Upload(reinterpret_cast<const float*>(bytes.data()), parameter.values.size());
  return absl::OkStatus();
}

absl::StatusOr<const MappedTable*> TableOfWidth(const MappedModel& model, const char* name,
                                                size_t width) {
  const auto found = model.tables.find(name);
  if (found != model.tables.end() && found->second.width() == width) return &found->second;
  return Invalid("it lacks the table '", name, "' with rows of ", width);
}

class FactorScorer final : public Scorer {
 public:
  static absl::StatusOr<std::unique_ptr<Scorer>> Load(const MappedModel& model,
                                                      const ModelDescription& description,
                                                      std::unique_ptr<Compute> compute) {
    const std::optional<FactorPlan::Kind> kind = FactorPlan::KindNamed(description.model);
    if (!kind) return Invalid("its model, ", Quoted(description.model), ", needs a newer kvtrain");
    const Schema* const schema = description.schema ? &*description.schema : nullptr;
    const Dataset empty_dataset = schema != nullptr ? schema->EmptyDataset() : Dataset();
    const auto factors = model.tables.find(kFactorTable);
    const size_t dim =
        factors == model.tables.end() ? 1 : std::min(factors->second.width(), kMaxFactorDim);
    if (empty_dataset.fields == 0) return Invalid("it has no columns");
    KVTRAIN_ASSIGN(const FactorPlan plan,
                   FactorPlan::Create(*kind, empty_dataset, LogitsFor(description.classes.size()),
                                      dim, description.target, schema));

    auto scorer = std::make_unique<FactorScorer>(std::move(compute), plan, empty_dataset);
    KVTRAIN_ASSIGN(scorer->weight_table_, TableOfWidth(model, kWeightTable, plan.outputs));
    if (plan.dim > 0) {
      KVTRAIN_ASSIGN(scorer->factor_table_, TableOfWidth(model, kFactorTable, plan.dim));
    }
    if (plan.statistics() > 0) {
      KVTRAIN_ASSIGN(scorer->statistics_table_,
                     TableOfWidth(model, kStatisticsTable, plan.statistics_width()));
    }
    for (const Parameter* parameter : scorer->network_.parameters())
      KVTRAIN_TRY(LoadParameter(model, *parameter));
    return scorer;
  }

  FactorScorer(std::unique_ptr<Compute> compute, const FactorPlan& plan, Dataset empty_dataset)
      : compute_(std::move(compute)),
        plan_(plan),
        empty_dataset_(std::move(empty_dataset)),
        network_(*compute_, plan, kScoringBatch, 0),
        statistics_(plan) {}

  Dataset EmptyDataset() const override { return empty_dataset_; }
  size_t batch_size() const override { return kScoringBatch; }

  absl::Status Score(const Dataset& data, std::span<const size_t> examples,
                     float* logits) override {
    if (!plan_.bins) return Forward(data, examples, logits);
    plan_.bins->Expand(data, examples, expanded_);
    in_order_.resize(examples.size());
    std::iota(in_order_.begin(), in_order_.end(), 0);
    return Forward(expanded_, in_order_, logits);
  }

 private:
  absl::Status Forward(const Dataset& data, std::span<const size_t> examples, float* logits) {
    ids_.Assign(data, examples);
    weight_table_->LookUp(ids_.distinct(), weights_);
    if (factor_table_ != nullptr) factor_table_->LookUp(ids_.distinct(), factors_);
    if (statistics_table_ != nullptr) {
      statistics_table_->LookUp(statistics_.FindKeys(data, examples), statistics_.rows());
      statistics_.ComputeInputs(/*training=*/std::nullopt);
      gates_.Clear();
      statistics_.AppendGates(0, ids_, gates_);
      gates_.Scale(0, weights_);
      gates_.Scale(1, factors_);
    }
    network_.Load(data, examples, ids_, statistics_.inputs(0));
    network_.Forward(weights_.data(), factors_.data());
    network_.ReadOutputs(logits);
    return CheckDevice(&compute_->device());
  }

  const std::unique_ptr<Compute> compute_;
  const FactorPlan plan_;
  const Dataset empty_dataset_;
  FactorNetwork network_;
  TargetStatistics statistics_;
  const MappedTable* statistics_table_ = nullptr;
  const MappedTable* weight_table_ = nullptr;
  const MappedTable* factor_table_ = nullptr;
  // The batch as NumberBins make it, its ids, and their rows.
  Dataset expanded_;
  std::vector<size_t> in_order_;
  MergedIds ids_;
  std::vector<float> weights_;
  std::vector<float> factors_;
  RowGates gates_;
};

class ImageScorer final : public Scorer {
 public:
  static absl::StatusOr<std::unique_ptr<Scorer>> Load(const MappedModel& model,
                                                      const ModelDescription& description,
                                                      std::unique_ptr<Compute> compute) {
    std::optional<LayerFile> layers = LayerFile{"its layers", description.layers};
    std::optional<Shape> image = description.image;
    if (const std::vector<uint64_t> first = model.ShapeOf("fc1.weight");
        !image && first.size() == 2) {
      layers = BuiltInLayers(description.model);
      image = Shape{first[1]};
    }
    if (!layers || !image) return Invalid("it does not say which layers it has");
    KVTRAIN_ASSIGN(const NetworkPlan plan,
                   layers->Plan(*image, LogitsFor(description.classes.size()), kImageBatch));

    auto scorer = std::make_unique<ImageScorer>(std::move(compute), plan, *image);
    for (size_t stage = 0; stage < scorer->stack_.stages(); ++stage) {
      const Layer& layer = scorer->stack_.LayerOf(stage);
      for (const auto* list : {&layer.parameters, &layer.statistics}) {
        for (const Parameter& parameter : *list) KVTRAIN_TRY(LoadParameter(model, parameter));
      }
    }
    return scorer;
  }

  ImageScorer(std::unique_ptr<Compute> compute, const NetworkPlan& plan, Shape image)
      : compute_(std::move(compute)), image_(image), stack_(*compute_, plan, {}, kImageBatch, 0) {}

  Dataset EmptyDataset() const override { return {.width = image_.size(), .shape = image_}; }
  size_t batch_size() const override { return kImageBatch; }

  absl::Status Score(const Dataset& data, std::span<const size_t> examples,
                     float* logits) override {
    stack_.Load(data, examples, std::nullopt);
    for (size_t stage = 0; stage < stack_.stages(); ++stage) stack_.Forward(stage);
    stack_.ReadLogits(logits);
    return CheckDevice(&compute_->device());
  }

 private:
  const std::unique_ptr<Compute> compute_;
  const Shape image_;
  LayerStack stack_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Scorer>> Scorer::Create(const MappedModel& model,
                                                       const ModelDescription& description) {
  KVTRAIN_ASSIGN(std::unique_ptr<Compute> compute, OpenCompute("cpu", /*threads=*/1));
  const bool sparse = model.tables.contains(kWeightTable);
  return (sparse ? FactorScorer::Load : ImageScorer::Load)(model, description, std::move(compute));
}

}  // namespace kvtrain
