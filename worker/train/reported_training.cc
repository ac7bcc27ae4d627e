#include "worker/train/reported_training.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "worker/report/reporter.h"
#include "worker/report/run_results.h"
#include "worker/train/saved_run.h"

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

RunDescription DescribeRun(const TrainOptions& options, const RunFacts& facts, const Data& data,
                           const KVStore& store) {
  const Recipe& recipe = options.recipe;
  nlohmann::ordered_json optimizer = {{"name", NameOf(recipe.optimizer)}};
  optim::ForEachSetting(recipe.optimizer,
                        [&](const char* name, auto value) { optimizer[name] = value; });
  return {
      .headline = Headline(recipe, facts, data, store),
      .length = options.length(),
      .settings = {{"model", recipe.model},
                   {"classes", data.classes},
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
  ReportingObserver(const ReportOptions& report, const TrainOptions& options, RunDescription run,
                    KVStore& store)
      : report_(report),
        options_(options),
        run_(std::move(run)),
        store_(store),
        present_(store.num_workers(), 1) {}

  bool WantsToStop() override { return report_.wants_to_stop(); }

  absl::Status OnPlan(const roll::Plan& plan) override {
    if (plan.task == roll::TrainPhase::kFinished || plan.task == roll::TrainPhase::kStopped)
      return absl::OkStatus();
    const bool first = std::exchange(beginning_, plan.task == roll::TrainPhase::kBegin);
    if (beginning_) return absl::OkStatus();
    const bool leads = plan.Leader() == static_cast<size_t>(store_.rank());
    if (!leads) reporter_.reset();
    if (leads && !reporter_) KVTRAIN_TRY(Lead(plan.position, first));
    for (size_t rank = 0; rank < present_.size(); ++rank) {
      if (std::exchange(present_[rank], plan.present[rank]) == plan.present[rank] || !leads)
        continue;
      KVTRAIN_TRY(reporter_->Say(absl::StrFormat(
          "step %d: worker %d %s", plan.position.step, rank,
          present_[rank] != 0 ? "is back" : "is away, and the others take on its data")));
    }
    return absl::OkStatus();
  }

  absl::Status OnBegin(bool resumed) override { return resumed ? absl::OkStatus() : ReadyFolder(); }

  absl::Status OnStep(const StepReport& report) override {
    return reporter_ ? reporter_->OnStep(report) : absl::OkStatus();
  }

  absl::Status OnEpoch(const EpochReport& report) override { return reporter_->OnEpoch(report); }

  absl::Status OnFinish(const TrainResult& result) override {
    return reporter_->Finish(ViewAsSafeTensors(result.model), result.exported, result.end,
                             result.traffic);
  }

  absl::Status OnSaved(const roll::Plan& plan) override {
    if (!plan.stopping) return absl::OkStatus();
    return reporter_->Say(absl::StrFormat(
        "stopped at step %d, with a checkpoint in %s; to go on, run the same command with "
        "--resume and --job-dir %s",
        plan.position.step, options_.checkpoints, report_.folder.string()));
  }

  void OnWarning(const std::string& warning) override { report_.on_warning(warning); }

 private:
  absl::Status ReadyFolder() const {
    if (report_.overwrite) return job_folder::RemoveResults(report_.folder);
    if (!options_.resume) return job_folder::CheckUnused(report_.folder);
    KVTRAIN_TRY(job_folder::CheckUnfinished(report_.folder));
    return job_folder::SetAsideResults(report_.folder);
  }

  absl::Status Lead(const roll::Position& position, bool first_plan) {
    RunDescription run = run_;
    if (first_plan && position.step > 0) {
      absl::StrAppendFormat(&run.headline, "\nresuming at step %d, %s epoch %d", position.step,
                            position.IsBetweenEpochs() ? "after" : "in",
                            position.epoch + (position.IsBetweenEpochs() ? 0 : 1));
    } else if (position.step > 0) {
      run.headline =
          absl::StrFormat("step %d: worker %d reports from here on", position.step, store_.rank());
    }
    KVTRAIN_ASSIGN(reporter_, Reporter::Open(report_.folder, std::move(run), store_, position));
    return absl::OkStatus();
  }

  const ReportOptions& report_;
  const TrainOptions& options_;
  const RunDescription run_;
  KVStore& store_;
  // By rank, as of the last plan.
  std::vector<uint8_t> present_;
  // The last plan was kBegin.
  bool beginning_ = false;
  // While this worker leads.
  std::unique_ptr<Reporter> reporter_;
};

}  // namespace

absl::StatusOr<bool> TrainWithReport(const ReportOptions& report, const TrainOptions& options,
                                     const Data& data, ComputeGroup& computes, KVStore& store) {
  ReportingObserver observer(report, options, DescribeRun(options, report.facts, data, store),
                             store);
  KVTRAIN_ASSIGN(const TrainResult result, Train(options, data, computes, store, observer));
  return !result.stopped;
}

}  // namespace kvtrain
