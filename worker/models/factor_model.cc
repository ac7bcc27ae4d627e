#include "worker/models/factor_model.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "kernels/cpu/pooling.h"
#include "kvstore/base/status.h"
#include "kvstore/collection.h"
#include "worker/data/batches/batch_part.h"
#include "worker/data/batches/read_ahead.h"
#include "worker/models/factor_network.h"
#include "worker/models/shared_parameters.h"
#include "worker/models/target_statistics.h"

namespace kvtrain {
namespace {

// A table, and its rows for the current batch. The backward pass overwrites them with their
// gradients.
struct BatchTable {
  Table table;
  size_t width;
  std::vector<float> rows;
};

// A table's rows pass through the host, so that is also where the processors' parts of a batch are
// concatenated.
class FactorModel final : public Model {
 public:
  FactorModel(const ModelContext& context, const FactorPlan& plan)
      : context_(context), plan_(plan), losses_(context.max_examples) {
    std::vector<std::vector<const Parameter*>> parameters;
    for (size_t i = 0; i < context.computes.size(); ++i) {
      const size_t max_rows = PartOf(i).MaxSize(std::max(context.max_examples, kScoringBatch));
      parameters.push_back(
          networks_.emplace_back(context.computes[i], plan, max_rows, context.seed).parameters());
    }
    dense_.emplace(context, parameters);
  }

  absl::Status Declare() {
    KVTRAIN_TRY(DeclareTable(kWeightTable, plan_.outputs, TableOptions::Init::kZeros));
    if (plan_.dim > 0)
      KVTRAIN_TRY(DeclareTable(kFactorTable, plan_.dim, TableOptions::Init::kNormal));
    KVStore::Keys names;
    for (const BatchTable& table : tables_) names.push_back(table.table.name());
    KVTRAIN_ASSIGN(collection_, context_.store.collection(names));
    if (plan_.statistics() > 0) KVTRAIN_TRY(DeclareStatistics());
    KVTRAIN_TRY(dense_->Declare());
    return Refresh(/*exact=*/false);
  }

  std::unique_ptr<Batches> Prepare(std::unique_ptr<Batches> batches) const override {
    if (!plan_.bins) return ReadAhead(std::move(batches), networks_.size());
    return ReadAhead(std::move(batches), networks_.size(),
                     [&bins = *plan_.bins](const Batch& batch, Dataset& out) {
                       bins.Expand(*batch.data, batch.examples, out);
                     });
  }

  size_t scoring_batch() const override { return kScoringBatch; }

  void Expect(const Dataset* upcoming) override { upcoming_ = upcoming; }
  void ExpectNewExamples(bool are_new) override { examples_are_new_ = are_new; }

  absl::StatusOr<double> Step(const Dataset& data, std::span<const size_t> examples,
                              uint64_t step) override {
    KVTRAIN_TRY(
        Forward(data, examples,
                TargetStatistics::Training{!examples_are_new_, RandomBits(context_.seed, step)}));
    for (size_t i = 0; i < networks_.size(); ++i)
      networks_[i].Backward(examples.size(), data.merged[i]);
    for (size_t i = 0, first_id = 0; i < networks_.size();
         first_id += data.merged[i++].distinct().size()) {
      networks_[i].ReadResults(losses_.data() + PartOf(i).First(examples.size()),
                               RowsOf(0, first_id), RowsOf(1, first_id));
    }

    const PushOptions options{.weight = static_cast<double>(examples.size())};
    const CallGroup pushes = context_.store.group_calls();
    KVTRAIN_TRY(dense_->Exchange(options));
    KVTRAIN_TRY(PushRowGradients(options));
    if (statistics_ && examples_are_new_) {
      statistics_->batch.ComputeGradient();
      KVTRAIN_TRY(statistics_->table.push(statistics_->keys, statistics_->batch.rows()));
    }
    const double unit = plan_.target ? plan_.target->deviation : 1;
    return unit * unit * std::accumulate(losses_.data(), losses_.data() + examples.size(), 0.0);
  }

  void ReadLogits(size_t examples, float* logits) const override {
    for (size_t i = 0; i < networks_.size(); ++i)
      networks_[i].ReadOutputs(logits + PartOf(i).First(examples) * plan_.outputs);
  }

  absl::Status AwaitParameters() override { return dense_->Await(); }

  absl::Status Refresh(bool exact) override {
    KVTRAIN_TRY(AwaitParameters());
    dense_->Pull(exact);
    return AwaitParameters();
  }

  absl::Status Predict(const Dataset& data, std::span<const size_t> examples,
                       float* logits) override {
    const std::lock_guard lock(predicting_);
    KVTRAIN_TRY(Forward(data, examples, /*training=*/std::nullopt));
    ReadLogits(examples.size(), logits);
    return CheckDevices(context_.computes);
  }

  absl::StatusOr<std::vector<NamedTensor>> Export() override {
    std::vector<NamedTensor> tensors;
    for (const Parameter* parameter : networks_[0].parameters())
      tensors.push_back(Exported(*parameter));
    KVTRAIN_TRY(CheckDevices(context_.computes));
    return tensors;
  }

  KVStore::Keys DenseKeys() const override {
    KVStore::Keys keys;
    dense_->AppendKeys(keys);
    return keys;
  }

  std::vector<Table> Tables() const override {
    std::vector<Table> tables;
    tables.reserve(tables_.size());
    for (const BatchTable& each : tables_) tables.push_back(each.table);
    return tables;
  }

  std::optional<Table> StatisticsTable() const override {
    return statistics_ ? std::optional(statistics_->table) : std::nullopt;
  }

 private:
  struct BatchStatistics {
    Table table;
    TargetStatistics batch;
    std::span<const uint64_t> keys;
  };

  BatchPart PartOf(size_t processor) const { return {processor, context_.computes.size()}; }

  float* RowsOf(size_t table, size_t first_id) {
    return table < tables_.size() ? tables_[table].rows.data() + first_id * tables_[table].width
                                  : nullptr;
  }

  absl::Status DeclareTable(const char* name, size_t width, TableOptions::Init init) {
    TableOptions options = context_.tables;
    options.dim = width;
    options.init = init;
    KVTRAIN_ASSIGN(Table table, context_.store.table(name, options));
    tables_.push_back({std::move(table), width});
    return absl::OkStatus();
  }

  // Counts must be exact, so of the other tables' options it has only the limits on their size.
  absl::Status DeclareStatistics() {
    KVTRAIN_ASSIGN(Table table,
                   context_.store.table(kStatisticsTable, {.dim = plan_.statistics_width(),
                                                           .optimizer = optim::SGD{.lr = 1},
                                                           .init = TableOptions::Init::kZeros,
                                                           .ttl_steps = context_.tables.ttl_steps,
                                                           .max_rows = context_.tables.max_rows}));
    statistics_.emplace(BatchStatistics{std::move(table), TargetStatistics(plan_)});
    return absl::OkStatus();
  }

  // Every table is looked up with all of the batch's ids. They are valid until the next call.
  std::span<const FeatureIds> FeaturesOf(const Dataset& data) {
    ids_.clear();
    for (const MergedIds& part : data.merged)
      ids_.insert(ids_.end(), part.distinct().begin(), part.distinct().end());
    features_.clear();
    for (size_t table = 0; table < tables_.size(); ++table) features_.push_back({table, ids_});
    return features_;
  }

  absl::Status LookUp(const Dataset& data, bool training) {
    const std::span<const FeatureIds> features = FeaturesOf(data);
    lookup_ = std::exchange(prefetched_, nullptr);
    if (!lookup_ || !lookup_->is_of(features)) {
      KVTRAIN_ASSIGN(lookup_, collection_->plan(features));
    }
    // Validation reads the rows as an export will have them: exact, and zeros where there is none.
    KVTRAIN_TRY(collection_->pull(lookup_, {.create = training, .exact = !training}));
    for (size_t table = 0; table < tables_.size(); ++table) {
      BatchTable& each = tables_[table];
      each.rows.resize(ids_.size() * each.width);
      cpu::Pool({lookup_->places(table), ids_.size()}, lookup_->rows(table).data(), each.width,
                each.rows.data());
    }
    const Dataset* const upcoming = std::exchange(upcoming_, nullptr);
    if (upcoming == nullptr) return absl::OkStatus();
    KVTRAIN_ASSIGN(prefetched_, collection_->plan(FeaturesOf(*upcoming)));
    return collection_->prefetch(prefetched_);
  }

  absl::Status PushRowGradients(const PushOptions& options) {
    std::ranges::fill(lookup_->rows(), 0.0F);
    for (size_t table = 0; table < tables_.size(); ++table) {
      const std::span<const int32_t> places = lookup_->places(table);
      const size_t width = tables_[table].width;
      gates_.Scale(table, tables_[table].rows);
      cpu::AddPoolGradient({places, places.size()}, tables_[table].rows.data(),
                           static_cast<ptrdiff_t>(width), width, lookup_->rows(table).data());
    }
    return collection_->push(*lookup_, lookup_->rows(), options);
  }

  absl::Status Forward(const Dataset& data, std::span<const size_t> examples,
                       const std::optional<TargetStatistics::Training>& training) {
    Future counts;
    if (statistics_) {
      statistics_->keys = statistics_->batch.FindKeys(data, examples);
      counts = statistics_->table.pull_async(statistics_->keys, statistics_->batch.rows(),
                                             /*create=*/false);
    }
    KVTRAIN_TRY(LookUp(data, training.has_value()));
    KVTRAIN_TRY(counts.wait());
    if (statistics_) statistics_->batch.ComputeInputs(training);
    gates_.Clear();
    for (size_t i = 0; i < networks_.size(); ++i) {
      const size_t first = PartOf(i).First(examples.size());
      if (statistics_) statistics_->batch.AppendGates(first, data.merged[i], gates_);
      networks_[i].Load(data, PartOf(i).Of(examples), data.merged[i],
                        statistics_ ? statistics_->batch.inputs(first) : nullptr);
    }
    for (size_t table = 0; table < tables_.size(); ++table)
      gates_.Scale(table, tables_[table].rows);
    KVTRAIN_TRY(AwaitParameters());
    for (size_t i = 0, first_id = 0; i < networks_.size();
         first_id += data.merged[i++].distinct().size()) {
      networks_[i].Forward(RowsOf(0, first_id), RowsOf(1, first_id));
    }
    return absl::OkStatus();
  }

  const ModelContext context_;
  const FactorPlan plan_;
  std::mutex predicting_;
  std::deque<FactorNetwork> networks_;
  std::optional<SharedParameters> dense_;
  std::vector<BatchTable> tables_;
  std::optional<Collection> collection_;
  std::optional<BatchStatistics> statistics_;
  bool examples_are_new_ = true;

  const Dataset* upcoming_ = nullptr;
  std::shared_ptr<Lookup> lookup_;
  std::shared_ptr<Lookup> prefetched_;
  std::vector<uint64_t> ids_;
  std::vector<FeatureIds> features_;
  RowGates gates_;
  std::vector<float> losses_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> MakeFactorModel(const ModelContext& context,
                                                       const FactorPlan& plan) {
  auto model = std::make_unique<FactorModel>(context, plan);
  KVTRAIN_TRY(model->Declare());
  return model;
}

}  // namespace kvtrain
