#include "worker/report/reporter.h"

#include <array>
#include <fstream>
#include <utility>

#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "worker/report/run_results.h"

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
  Json figures = {{"accuracy", valid && valid->accuracy ? Json(*valid->accuracy) : Json()}};
  if (valid && valid->auc) figures["auc"] = *valid->auc;
  if (valid && valid->rmse) figures["rmse"] = *valid->rmse;
  figures["loss"] = valid ? Json(valid->loss) : Json();
  figures["train_loss"] = report.train_loss;
  figures["valid_examples"] = valid ? valid->examples : 0;
  figures["train_examples"] = report.train_examples;
  figures["samples_per_second"] = ExamplesPerSecond(report);
  return figures;
}

// A line that is missing stays so: the folder may be one to which only the checkpoints were copied.
absl::Status KeepEpochs(const std::filesystem::path& metrics, uint64_t epochs) {
  std::string kept;
  std::ifstream file(metrics);
  for (std::string line; std::getline(file, line);) {
    const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (record.contains("epoch") && record["epoch"] <= epochs) absl::StrAppend(&kept, line, "\n");
  }
  return OutputFile::Replace(metrics, {{std::string_view(kept)}});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Reporter>> Reporter::Open(const std::filesystem::path& folder,
                                                         RunDescription run, KVStore& store,
                                                         const roll::Position& from) {
  KVTRAIN_ASSIGN(OutputFile log, OutputFile::Open(folder / job_folder::kLogs / "train.log",
                                                  OutputFile::Mode::kAppend));
  KVTRAIN_TRY(job_folder::MarkIncomplete(folder));
  KVTRAIN_TRY(KeepEpochs(folder / job_folder::kMetrics, from.epoch));
  KVTRAIN_ASSIGN(OutputFile metrics,
                 OutputFile::Open(folder / job_folder::kMetrics, OutputFile::Mode::kAppend));
  // Within an epoch, its last step may have been followed by a report that will be made again.
  KVTRAIN_TRY(EventFile::DropFrom(folder, from.step + (from.epoch_examples == 0 ? 1 : 0)));
  KVTRAIN_ASSIGN(EventFile events, EventFile::Create(folder));
  std::unique_ptr<Reporter> reporter(new Reporter(folder, std::move(run), store, from.examples,
                                                  std::move(log), std::move(metrics),
                                                  std::move(events)));
  KVTRAIN_TRY(reporter->Say(reporter->run_.headline));
  return reporter;
}

Reporter::Reporter(std::filesystem::path folder, RunDescription run, KVStore& store,
                   uint64_t examples, OutputFile log, OutputFile metrics, EventFile events)
    : folder_(std::move(folder)),
      run_(std::move(run)),
      store_(store),
      log_(std::move(log)),
      metrics_(std::move(metrics)),
      events_(std::move(events)),
      progress_(stdout, run_.length, examples, store) {}

absl::Status Reporter::OnStep(const StepReport& report) {
  progress_.OnStep(report);
  loss_since_event_ += report.loss;
  ++steps_since_event_;
  if (report.step % kStepsPerEvent != 0) return absl::OkStatus();
  return events_.AddScalar(
      "train/batch_loss", report.step,
      std::exchange(loss_since_event_, 0) / std::exchange(steps_since_event_, 0));
}

absl::Status Reporter::OnEpoch(const EpochReport& report) {
  Json record = {{"epoch", report.epoch}, {"step", report.step}, {"lr", report.lr}};
  record.update(Figures(report));
  KVTRAIN_TRY(metrics_.Write(record.dump() + "\n"));

  constexpr std::array<std::pair<const char*, const char*>, 7> kTags = {{
      {"lr", "train/lr"},
      {"train_loss", "train/loss"},
      {"samples_per_second", "train/samples_per_second"},
      {"loss", "valid/loss"},
      {"accuracy", "valid/accuracy"},
      {"auc", "valid/auc"},
      {"rmse", "valid/rmse"},
  }};
  for (const auto& [name, tag] : kTags) {
    if (record[name].is_number()) KVTRAIN_TRY(events_.AddScalar(tag, report.step, record[name]));
  }

  std::string line = absl::StrFormat("%s  train loss %.4f", FormatEpoch(report.epoch, run_.length),
                                     report.train_loss);
  if (const std::optional<Evaluation>& valid = report.valid) {
    absl::StrAppendFormat(&line, "  valid loss %.4f", valid->loss);
    if (valid->accuracy) absl::StrAppendFormat(&line, "  accuracy %.4f", *valid->accuracy);
    if (valid->auc) absl::StrAppendFormat(&line, "  auc %.4f", *valid->auc);
    if (valid->rmse) absl::StrAppendFormat(&line, "  rmse %.4g", *valid->rmse);
  }
  return Say(absl::StrFormat("%s  %.0f ex/s", line, ExamplesPerSecond(report)));
}

absl::Status Reporter::Finish(std::span<const SafeTensor> model, const roll::EpochResult& exported,
                              const roll::Position& end, const Stats& traffic) {
  run_.model_metadata.emplace("kvtrain_format", "1");
  KVTRAIN_TRY(WriteSafetensors(folder_ / job_folder::kModel, model, run_.model_metadata,
                               [this] { store_.report_progress(); }));

  Json summary = Figures({.train_loss = exported.train_loss,
                          .train_examples = end.examples,
                          .train_seconds = end.seconds,
                          .valid = exported.valid});
  summary.update({
      {"best_epoch", exported.valid ? Json(exported.epoch) : Json()},
      {"epochs", end.epoch},
      {"bytes_pushed", traffic.bytes_pushed},
      {"bytes_pulled", traffic.bytes_pulled},
      {"bytes_saved", traffic.bytes_saved},
      {"retries", traffic.retries},
      {"nonfinite_blocks", traffic.nonfinite_blocks},
      {"train_seconds", end.seconds},
  });
  summary.update(run_.settings);
  const std::string text = summary.dump(2) + "\n";
  KVTRAIN_TRY(OutputFile::Replace(folder_ / job_folder::kSummary, {{std::string_view(text)}}));

  if (const std::optional<Evaluation>& valid = exported.valid) {
    KVTRAIN_TRY(Say(absl::StrFormat("the model is that of epoch %d of %d, with valid loss %.4f",
                                    exported.epoch, end.epoch, valid->loss)));
  }
  return Say(absl::StrFormat("pushed %s, pulled %s, saved %s; the results are in %s",
                             FormatBytes(traffic.bytes_pushed), FormatBytes(traffic.bytes_pulled),
                             FormatBytes(traffic.bytes_saved), folder_.string()));
}

absl::Status Reporter::Say(const std::string& line) {
  progress_.Print(line);
  return log_.Write(line + "\n");
}

}  // namespace kvtrain
