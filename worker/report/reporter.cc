#include "worker/report/reporter.h"

#include <chrono>
#include <sstream>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "worker/report/run_results.h"

namespace kvtrain {
namespace {

using Json = nlohmann::ordered_json;

constexpr uint64_t kStepsPerEvent = 100;

double ExamplesPerSecond(const EpochReport& report) {
  return static_cast<double>(report.train_examples) / report.train_seconds;
}

// The root mean squared error has the target's scale, which may be tiny or huge.
std::string FormatMetric(const std::string& name, double value) {
  return name == "rmse" ? absl::StrFormat("rmse %.4g", value)
                        : absl::StrFormat("%s %.4f", name, value);
}

// Without validation data, "accuracy" and "loss" are null.
Json Figures(const EpochReport& report) {
  const std::optional<Evaluation>& valid = report.valid;
  Json figures = {{"accuracy", nullptr}};
  if (valid) figures.update(Json(valid->metrics));
  figures["loss"] = valid ? Json(valid->loss) : Json();
  figures["train_loss"] = report.train_loss;
  figures["valid_examples"] = valid ? valid->examples : 0;
  figures["train_examples"] = report.train_examples;
  figures["samples_per_second"] = ExamplesPerSecond(report);
  return figures;
}

// Drops the lines of later epochs. Earlier ones may be missing, as when only the checkpoints were
// copied to the folder.
absl::Status KeepEpochs(const std::filesystem::path& metrics, uint64_t epochs) {
  const absl::StatusOr<std::string> text = blob::Read(metrics);
  if (!absl::IsNotFound(text.status())) KVTRAIN_TRY(text.status());
  std::string kept;
  std::istringstream file(text.value_or(""));
  for (std::string line; std::getline(file, line);) {
    const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (record.contains("epoch") && record["epoch"] <= epochs) absl::StrAppend(&kept, line, "\n");
  }
  return blob::Write(metrics, kept);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Reporter>> Reporter::Open(const std::filesystem::path& folder,
                                                         RunDescription run,
                                                         const RunLength& length, KVStore& store,
                                                         const Position& from) {
  using blob::LogFile;
  KVTRAIN_ASSIGN(auto log, LogFile::Open(folder / job_folder::kLogs / "train.log",
                                         LogFile::Overflow::kNumbered));
  KVTRAIN_TRY(job_folder::MarkIncomplete(folder));
  if (length.is_endless()) KVTRAIN_TRY(job_folder::RemoveModel(folder));
  KVTRAIN_TRY(KeepEpochs(folder / job_folder::kMetrics, from.epoch));
  KVTRAIN_ASSIGN(auto metrics,
                 LogFile::Open(folder / job_folder::kMetrics, LogFile::Overflow::kNone));
  // Within an epoch, its last step may have been followed by a report that will be made again.
  KVTRAIN_TRY(EventFile::DropFrom(folder, from.step + (from.epoch_examples == 0 ? 1 : 0)));
  KVTRAIN_ASSIGN(EventFile events, EventFile::Create(folder));
  return std::unique_ptr<Reporter>(new Reporter(folder, std::move(run), length, store,
                                                from.examples, std::move(log), std::move(metrics),
                                                std::move(events)));
}

Reporter::Reporter(std::filesystem::path folder, RunDescription run, const RunLength& length,
                   KVStore& store, uint64_t examples, std::unique_ptr<blob::LogFile> log,
                   std::unique_ptr<blob::LogFile> metrics, EventFile events)
    : folder_(std::move(folder)),
      run_(std::move(run)),
      length_(length),
      log_(std::move(log)),
      metrics_(std::move(metrics)),
      events_(std::move(events)),
      progress_(stdout, length, examples, store) {}

absl::Status Reporter::PrintHeadline() {
  const Json& settings = run_.settings;
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  const int workers = settings["workers"];
  std::vector<std::string> lines = run_.data_notes;
  lines.push_back(absl::StrFormat(
      "training %s on %s: %d worker%s, %s, %s, compression %s", text(settings["model"]), run_.data,
      workers, workers == 1 ? "" : "s", text(settings["store"]),
      text(settings["optimizer"]["name"]), text(settings["compression"])));
  if (!run_.model_summary.empty()) lines.push_back(run_.model_summary);
  return Print(absl::StrJoin(lines, "\n"));
}

absl::Status Reporter::OnStep(const StepReport& report) {
  progress_.OnStep(report);
  // In a run of months, these events would take gigabytes.
  if (length_.is_endless()) return absl::OkStatus();
  loss_since_event_ += report.loss;
  ++steps_since_event_;
  if (report.step % kStepsPerEvent != 0) return absl::OkStatus();
  return events_.AddScalar(
      "train/batch_loss", report.step,
      std::exchange(loss_since_event_, 0) / std::exchange(steps_since_event_, 0));
}

absl::Status Reporter::OnEpoch(const EpochReport& report) {
  Json record = {{"epoch", report.epoch}, {"step", report.step}, {"lr", report.lr}};
  const bool follows = length_.is_endless();
  if (follows) record["time"] = Seconds(std::chrono::system_clock::now().time_since_epoch());
  record.update(Figures(report));
  KVTRAIN_TRY(metrics_->Write(record.dump() + "\n"));

  KVTRAIN_TRY(events_.AddScalar("train/lr", report.step, report.lr));
  KVTRAIN_TRY(events_.AddScalar("train/loss", report.step, report.train_loss));
  KVTRAIN_TRY(
      events_.AddScalar("train/samples_per_second", report.step, ExamplesPerSecond(report)));
  std::string line =
      follows ? absl::StrFormat("step %d  %d examples", report.step, report.train_examples)
              : absl::StrFormat("%s  train loss %.4f", FormatEpoch(report.epoch, length_),
                                report.train_loss);
  if (const std::optional<Evaluation>& valid = report.valid) {
    const char* const kind = follows ? "running" : "valid";
    KVTRAIN_TRY(events_.AddScalar(absl::StrCat(kind, "/loss"), report.step, valid->loss));
    absl::StrAppendFormat(&line, "  %s loss %.4f", kind, valid->loss);
    for (const auto& [name, value] : valid->metrics) {
      KVTRAIN_TRY(events_.AddScalar(absl::StrCat(kind, "/", name), report.step, value));
      absl::StrAppend(&line, "  ", FormatMetric(name, value));
    }
  }
  // A run that resumes after this epoch does not report it again. A stream must not wait for
  // uploads, which come by themselves.
  if (!follows) {
    KVTRAIN_TRY(metrics_->Flush());
    KVTRAIN_TRY(events_.Flush());
  }
  return Print(absl::StrFormat("%s  %.0f ex/s", line, ExamplesPerSecond(report)));
}

absl::StatusOr<std::string> Reporter::Finish(const ModelWriter& model, const EpochResult& exported,
                                             const Position& end, const Stats& traffic) {
  KVTRAIN_TRY(model.Write(folder_ / job_folder::kModel, run_.model_metadata));

  const bool has_best = exported.valid && !length_.is_endless();
  Json summary = Figures({.train_loss = exported.train_loss,
                          .train_examples = end.examples,
                          .train_seconds = end.seconds,
                          .valid = exported.valid});
  summary.update({
      {"best_epoch", has_best ? Json(exported.epoch) : Json()},
      {"epochs", end.epoch},
      {"bytes_pushed", traffic.bytes_pushed},
      {"bytes_pulled", traffic.bytes_pulled},
      {"bytes_saved", traffic.bytes_saved},
      {"retries", traffic.retries},
      {"nonfinite_blocks", traffic.nonfinite_blocks},
      {"train_seconds", end.seconds},
  });
  summary.update(run_.settings);
  std::string text = summary.dump(2) + "\n";
  KVTRAIN_TRY(blob::Write(folder_ / job_folder::kSummary, text));

  if (const std::optional<Evaluation>& valid = exported.valid; valid && has_best) {
    const Monitor& monitor = end.history.monitor;
    KVTRAIN_TRY(
        Print(absl::StrFormat("the model is that of epoch %d of %d, with valid %s", exported.epoch,
                              end.epoch, FormatMetric(monitor.metric, monitor.ValueIn(*valid)))));
  }
  KVTRAIN_TRY(Print(absl::StrFormat(
      "pushed %s, pulled %s, saved %s; the results are in %s", FormatBytes(traffic.bytes_pushed),
      FormatBytes(traffic.bytes_pulled), FormatBytes(traffic.bytes_saved), folder_.string())));
  return text;
}

absl::Status Reporter::Print(const std::string& line) {
  progress_.Print(line);
  return log_->Write(line + "\n");
}

}  // namespace kvtrain
