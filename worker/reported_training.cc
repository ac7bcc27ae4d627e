#include "worker/reported_training.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "worker/predict/description.h"
#include "worker/report/reporter.h"

namespace kvtrain {
namespace {

std::string Headline(const Recipe& recipe, const RunFacts& facts, const Data& data,
                     const KVStore& store) {
  std::vector<std::string> lines = data.notes;
  lines.push_back(
      absl::StrFormat("training %s on %d examples%s: %d worker%s, %s, %s, compression %s",
                      recipe.model, data.TrainingSource()->size(),
                      data.target ? "" : absl::StrCat(" in ", data.classes.size(), " classes"),
                      store.num_workers(), store.num_workers() == 1 ? "" : "s", store.type(),
                      NameOf(recipe.optimizer), facts.compression));
  if (recipe.network) lines.push_back(recipe.network->Summary());
  return absl::StrJoin(lines, "\n");
}

ModelDescription DescribeModel(const Recipe& recipe, const Data& data) {
  ModelDescription description{recipe.model, data.classes, data.target, data.schema};
  if (recipe.network) {
    description.layers = recipe.network->text;
    description.image = data.train.shape;
  }
  return description;
}

RunDescription DescribeRun(const TrainOptions& options, const RunFacts& facts, const Data& data,
                           const KVStore& store) {
  const Recipe& recipe = options.recipe;
  nlohmann::ordered_json optimizer = {{"name", NameOf(recipe.optimizer)}};
  optim::ForEachSetting(recipe.optimizer,
                        [&](const char* name, auto value) { optimizer[name] = value; });
  return {
      .headline = Headline(recipe, facts, data, store),
      .epochs = options.epochs,
      .settings = {{"model", recipe.model},
                   {"classes", data.classes},
                   {"epochs", options.epochs},
                   {"batch_size", options.batch_size},
                   {"seed", options.seed},
                   {"optimizer", optimizer},
                   {"schedule", recipe.schedule == Schedule::kCosine ? "cosine" : "constant"},
                   {"store", store.type()},
                   {"compression", facts.compression},
                   {"workers", store.num_workers()},
                   {"device", facts.device},
                   {"threads", facts.threads}},
      .model_metadata = DescribeModel(recipe, data).ToMetadata(),
  };
}

std::vector<SafeTensor> ViewAsSafeTensors(const std::vector<NamedTensor>& model) {
  std::vector<SafeTensor> views;
  views.reserve(model.size());
  for (const auto& [name, shape, values] : model) {
    views.push_back(
        {name, std::holds_alternative<std::vector<float>>(values) ? "F32" : "I64", shape,
         std::visit([](const auto& vector) { return std::as_bytes(std::span(vector)); }, values)});
  }
  return views;
}

class ReportingObserver final : public TrainObserver {
 public:
  explicit ReportingObserver(Reporter& reporter) : reporter_(reporter) {}
  absl::Status OnStep(const StepReport& report) override { return reporter_.OnStep(report); }
  absl::Status OnEpoch(const EpochReport& report) override { return reporter_.OnEpoch(report); }

 private:
  Reporter& reporter_;
};

}  // namespace

absl::Status TrainWithReport(const std::filesystem::path& folder, const TrainOptions& options,
                             const RunFacts& facts, const Data& data, ComputeGroup& computes,
                             KVStore& store) {
  KVTRAIN_ASSIGN(const std::unique_ptr<Reporter> reporter,
                 Reporter::Open(folder, DescribeRun(options, facts, data, store), store));
  ReportingObserver observer(*reporter);
  KVTRAIN_ASSIGN(const TrainResult result, Train(options, data, computes, store, observer));
  return reporter->Finish(ViewAsSafeTensors(result.model), result.traffic);
}

}  // namespace kvtrain
