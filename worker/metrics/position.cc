#include "worker/metrics/position.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "kvstore/base/status.h"

namespace kvtrain::roll {
namespace {

constexpr std::array kOptionalFigures = {std::pair{"accuracy", &Evaluation::accuracy},
                                         std::pair{"auc", &Evaluation::auc},
                                         std::pair{"rmse", &Evaluation::rmse}};

// JSON has null for what is not finite.
double FigureFrom(const nlohmann::json& json) { return json.is_null() ? NAN : json.get<double>(); }

nlohmann::json ResultToJson(const EpochResult& result) {
  nlohmann::json json = {
      {"epoch", result.epoch}, {"step", result.step}, {"train_loss", result.train_loss}};
  if (!result.valid) return json;
  const Evaluation& valid = *result.valid;
  json["valid"] = {{"examples", valid.examples}, {"loss", valid.loss}};
  for (const auto& [name, member] : kOptionalFigures) {
    if (const std::optional<double>& figure = valid.*member) json["valid"][name] = *figure;
  }
  return json;
}

EpochResult ResultFromJson(const nlohmann::json& json) {
  EpochResult result{json.at("epoch"), json.at("step"), FigureFrom(json.at("train_loss"))};
  if (!json.contains("valid")) return result;
  const nlohmann::json& figures = json["valid"];
  Evaluation valid{figures.at("examples"), FigureFrom(figures.at("loss"))};
  for (const auto& [name, member] : kOptionalFigures) {
    if (figures.contains(name)) valid.*member = FigureFrom(figures[name]);
  }
  result.valid = valid;
  return result;
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, epoch, step, batches, losses, epoch_examples, examples,
                                   seconds, traffic)

Position Position::AtStart(size_t workers) {
  return {.batches = std::vector<uint64_t>(workers), .losses = std::vector<double>(workers)};
}

nlohmann::json Position::ToJson() const {
  nlohmann::json json = *this;
  json["history"] = {{"last", ResultToJson(history.last)},
                     {"best", ResultToJson(history.best)},
                     {"best_checkpoint", history.best_checkpoint},
                     {"last_gain", ResultToJson(history.last_gain)}};
  return json;
}

absl::StatusOr<Position> Position::FromJson(const nlohmann::json& json, size_t workers) try {
  auto position = json.get<Position>();
  if (json.contains("history")) {
    const nlohmann::json& saved = json["history"];
    position.history = {ResultFromJson(saved.at("last")), ResultFromJson(saved.at("best")),
                        saved.at("best_checkpoint"), ResultFromJson(saved.at("last_gain"))};
  }
  if (position.batches.size() == workers && position.losses.size() == workers) return position;
  return Invalid("the checkpoint is of ", position.batches.size(), " workers, not ", workers);
} catch (const nlohmann::json::exception& error) {
  return Invalid("the checkpoint's position cannot be read: ", error.what());
}

double Position::MeanLoss() const {
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(epoch_examples);
}

bool Position::IsBetweenEpochs() const {
  return std::ranges::all_of(batches, [](uint64_t done) { return done == 0; });
}

}  // namespace kvtrain::roll
