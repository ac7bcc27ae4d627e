#include "worker/report/reporter.h"

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "worker/report/job_folder.h"
#include "worker/report/safetensors.h"

namespace kvtrain {
namespace {

using Json = nlohmann::ordered_json;

constexpr uint64_t kStepsPerEvent = 100;

double ExamplesPerSecond(const EpochReport& report) {
  return static_cast<double>(report.train_examples) / report.train_seconds;
}

// Without validation data its figures are null.
Json Figures(const EpochReport& report) {
  const std::optional<Evaluation>& valid = report.valid;
  Json figures = {{"accuracy", valid ? Json(valid->accuracy) : Json()}};
  if (valid && valid->auc) figures["auc"] = *valid->auc;
  figures["loss"] = valid ? Json(valid->loss) : Json();
  figures["train_loss"] = report.train_loss;
  figures["valid_examples"] = valid ? valid->examples : 0;
  figures["train_examples"] = report.train_examples;
  figures["samples_per_second"] = ExamplesPerSecond(report);
  return figures;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Reporter>> Reporter::Open(const std::filesystem::path& folder,
                                                         const TrainOptions& options,
                                                         const RunFacts& facts, const Data& data,
                                                         const KVStore& store) {
  KVTRAIN_ASSIGN(OutputFile log, OutputFile::Open(folder / job_folder::kLogs / "train.log",
                                                  OutputFile::Mode::kAppend));
  KVTRAIN_ASSIGN(OutputFile metrics,
                 OutputFile::Open(folder / job_folder::kMetrics, OutputFile::Mode::kTruncate));
  KVTRAIN_ASSIGN(EventFile events, EventFile::Create(folder));
  std::unique_ptr<Reporter> reporter(new Reporter(
      folder, options, facts, data, store, std::move(log), std::move(metrics), std::move(events)));
  KVTRAIN_TRY(reporter->Say(absl::StrFormat(
      "training %s on %d examples in %d classes: %d worker%s, %s, %s, compression %s",
      options.recipe.model, data.train.size(), data.classes.size(), store.num_workers(),
      store.num_workers() == 1 ? "" : "s", store.type(), NameOf(options.recipe.optimizer),
      facts.compression)));
  return reporter;
}

Reporter::Reporter(std::filesystem::path folder, const TrainOptions& options, const RunFacts& facts,
                   const Data& data, const KVStore& store, OutputFile log, OutputFile metrics,
                   EventFile events)
    : folder_(std::move(folder)),
      options_(options),
      facts_(facts),
      data_(data),
      store_(store),
      log_(std::move(log)),
      metrics_(std::move(metrics)),
      events_(std::move(events)),
      progress_(stdout, options.epochs, store) {}

absl::Status Reporter::OnStep(const StepReport& report) {
  progress_.OnStep(report);
  loss_since_event_ += report.loss;
  if (report.step % kStepsPerEvent != 0) return absl::OkStatus();
  return events_.AddScalar("train/batch_loss", report.step,
                           std::exchange(loss_since_event_, 0) / kStepsPerEvent);
}

absl::Status Reporter::OnEpoch(const EpochReport& report) {
  Json record = {{"epoch", report.epoch}, {"step", report.step}, {"lr", report.lr}};
  record.update(Figures(report));
  KVTRAIN_TRY(metrics_.Write(record.dump() + "\n"));

  constexpr std::array<std::pair<const char*, const char*>, 6> kTags = {{
      {"lr", "train/lr"},
      {"train_loss", "train/loss"},
      {"samples_per_second", "train/samples_per_second"},
      {"loss", "valid/loss"},
      {"accuracy", "valid/accuracy"},
      {"auc", "valid/auc"},
  }};
  for (const auto& [name, tag] : kTags) {
    if (record[name].is_number()) KVTRAIN_TRY(events_.AddScalar(tag, report.step, record[name]));
  }

  std::string line = absl::StrFormat("epoch %d/%d  train loss %.4f", report.epoch, options_.epochs,
                                     report.train_loss);
  if (const std::optional<Evaluation>& valid = report.valid) {
    absl::StrAppendFormat(&line, "  valid loss %.4f  accuracy %.4f", valid->loss, valid->accuracy);
    if (valid->auc) absl::StrAppendFormat(&line, "  auc %.4f", *valid->auc);
  }
  return Say(absl::StrFormat("%s  %.0f ex/s", line, ExamplesPerSecond(report)));
}

absl::Status Reporter::Finish(const TrainResult& result) {
  KVTRAIN_TRY(WriteSafetensors(folder_ / job_folder::kModel, result.model,
                               {{"kvtrain_format", "1"},
                                {"model", options_.recipe.model},
                                {"classes", Json(data_.classes).dump()}}));

  Json optimizer = {{"name", NameOf(options_.recipe.optimizer)}};
  optim::ForEachSetting(options_.recipe.optimizer,
                        [&](const char* name, auto value) { optimizer[name] = value; });
  const Stats& traffic = result.traffic;
  Json summary = Figures(result.last_epoch);
  summary.update({
      {"bytes_pushed", traffic.bytes_pushed},
      {"bytes_pulled", traffic.bytes_pulled},
      {"bytes_saved", traffic.bytes_saved},
      {"retries", traffic.retries},
      {"nonfinite_blocks", traffic.nonfinite_blocks},
      {"train_seconds", result.last_epoch.train_seconds},
      {"model", options_.recipe.model},
      {"classes", data_.classes},
      {"epochs", options_.epochs},
      {"batch_size", options_.batch_size},
      {"seed", options_.seed},
      {"optimizer", optimizer},
      {"schedule", options_.recipe.schedule == Schedule::kCosine ? "cosine" : "constant"},
      {"store", store_.type()},
      {"compression", facts_.compression},
      {"workers", store_.num_workers()},
      {"device", facts_.device},
      {"threads", facts_.threads},
  });
  const std::string text = summary.dump(2) + "\n";
  KVTRAIN_TRY(OutputFile::Replace(folder_ / job_folder::kSummary, {{std::string_view(text)}}));

  return Say(absl::StrFormat("pushed %s, pulled %s, saved %s; the results are in %s",
                             FormatBytes(traffic.bytes_pushed), FormatBytes(traffic.bytes_pulled),
                             FormatBytes(traffic.bytes_saved), folder_.string()));
}

absl::Status Reporter::Say(const std::string& line) {
  progress_.Print(line);
  return log_.Write(line + "\n");
}

}  // namespace kvtrain
