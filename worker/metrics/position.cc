#include "worker/metrics/position.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

namespace kvtrain {
namespace {

// JSON text has null for a number that is not finite.
double FigureFrom(const nlohmann::json& json) { return json.is_null() ? NAN : json.get<double>(); }

nlohmann::json ResultToJson(const EpochResult& result) {
  nlohmann::json json = {
      {"epoch", result.epoch}, {"step", result.step}, {"train_loss", result.train_loss}};
  if (result.valid) json["valid"] = *result.valid;
  return json;
}

EpochResult ResultFromJson(const nlohmann::json& json) {
  EpochResult result{json.at("epoch"), json.at("step"), FigureFrom(json.at("train_loss"))};
  if (json.contains("valid")) result.valid = json["valid"].get<Evaluation>();
  return result;
}

}  // namespace

Position Position::AtStart(size_t workers, const Monitor& monitor) {
  return {.batches = std::vector<uint64_t>(workers),
          .losses = std::vector<double>(workers),
          .history = {.monitor = monitor}};
}

double Position::MeanLoss() const {
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(epoch_examples);
}

bool Position::IsBetweenEpochs() const {
  return first_example == 0 &&
         std::ranges::all_of(batches, [](uint64_t done) { return done == 0; });
}

void to_json(nlohmann::json& json, const Evaluation& valid) {
  json = valid.metrics;
  json["examples"] = valid.examples;
  json["loss"] = valid.loss;
}

void from_json(const nlohmann::json& json, Evaluation& valid) {
  valid = {json.at("examples"), FigureFrom(json.at("loss"))};
  for (const auto& item : json.items()) {
    if (item.key() != "examples" && item.key() != "loss")
      valid.metrics[item.key()] = FigureFrom(item.value());
  }
}

void to_json(nlohmann::json& json, const Position& position) {
  const EpochHistory& history = position.history;
  json = {{"epoch", position.epoch},
          {"step", position.step},
          {"batches", position.batches},
          {"losses", position.losses},
          {"epoch_examples", position.epoch_examples},
          {"examples", position.examples},
          {"seconds", position.seconds},
          {"traffic", position.traffic},
          {"history",
           {{"last", ResultToJson(history.last)},
            {"best", ResultToJson(history.best)},
            {"best_checkpoint", history.best_checkpoint},
            {"last_gain", ResultToJson(history.last_gain)},
            {"monitor", history.monitor.metric},
            {"higher_is_better", history.monitor.higher_is_better}}}};
  if (position.batch_size == 0) return;
  json["first_example"] = position.first_example;
  json["batch_size"] = position.batch_size;
}

void from_json(const nlohmann::json& json, Position& position) {
  position = {json.at("epoch"),          json.at("step"),
              json.at("batches"),        json.at("losses"),
              json.at("epoch_examples"), json.at("examples"),
              json.at("seconds"),        json.at("traffic").get<Traffic>()};
  position.first_example = json.value("first_example", uint64_t{0});
  position.batch_size = json.value("batch_size", uint64_t{0});
  // The checkpoints of release 0.1 have no history.
  if (!json.contains("history")) return;
  const nlohmann::json& history = json["history"];
  position.history = {ResultFromJson(history.at("last")),
                      ResultFromJson(history.at("best")),
                      history.at("best_checkpoint"),
                      ResultFromJson(history.at("last_gain")),
                      {history.value("monitor", "loss"), history.value("higher_is_better", false)}};
}

}  // namespace kvtrain
