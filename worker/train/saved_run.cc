#include "worker/train/saved_run.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/escaping.h"
#include "kvstore/base/status.h"
#include "worker/data/follow/read_ledger.h"

namespace kvtrain {
namespace {

constexpr const char* kSavedRunMark = "kvtrain_train";
constexpr int kSavedRunVersion = 1;

}  // namespace

absl::StatusOr<std::optional<SavedRun>> SavedRun::FromJson(const std::string& extra) try {
  auto json = nlohmann::json::parse(extra);
  if (!json.contains(kSavedRunMark)) return std::nullopt;
  if (json[kSavedRunMark] != kSavedRunVersion)
    return Invalid("the checkpoint needs a newer kvtrain");
  // Release 0.1 has the number of epochs only among its settings.
  if (!json.contains("epochs")) json["epochs"] = json.at("adjustable").at("--epochs");

  SavedRun run{.inherits = json.at("inherits"),
               .held_out = json.value("held_out", false),
               .fingerprint = json.value("fingerprint", uint64_t{0}),
               .own_statistics = json.at("statistics")};
  run.counted.Merge(json.value("counted", std::vector<uint64_t>()));
  if (!absl::Base64Unescape(json.value("local_steps", ""), &run.local_steps))
    return Invalid("the checkpoint's state of local steps cannot be read");
  KVTRAIN_ASSIGN(run.record, loop::RunRecord::FromJson(json));
  KVTRAIN_ASSIGN(run.description, ModelDescription::FromMetadata(json.at("model_metadata")));
  for (const auto& [name, tensor] : json.at("tensors").items()) {
    run.mean_statistics.push_back(
        {name, tensor.at("shape"), tensor.at("values").get<std::vector<float>>()});
  }
  return run;
} catch (const nlohmann::json::exception& error) {
  return Invalid("the checkpoint's record of its run cannot be read: ", error.what());
}

absl::StatusOr<SavedRun> SavedRun::FromOwnJson(const std::string& extra,
                                               const std::string& checkpoints) {
  KVTRAIN_ASSIGN(std::optional<SavedRun> run, FromJson(extra));
  if (!run) return Invalid("the checkpoint in ", checkpoints, " was not saved by `kvtrain train`");
  return *std::move(run);
}

std::string SavedRun::ToJson() const {
  auto tensors = nlohmann::json::object();
  for (const auto& [name, shape, values] : mean_statistics) {
    tensors[name] = {{"shape", shape}, {"values", std::get<std::vector<float>>(values)}};
  }
  nlohmann::json json = {{kSavedRunMark, kSavedRunVersion},
                         {"inherits", inherits},
                         {"held_out", held_out},
                         {"fingerprint", fingerprint},
                         {"statistics", own_statistics},
                         {"model_metadata", description.ToMetadata()},
                         {"tensors", tensors}};
  if (record.length.is_endless()) json["omitted_keys"] = {ReadLedger::kTableName};
  if (!counted.hashes().empty()) json["counted"] = counted.hashes();
  if (!local_steps.empty()) json["local_steps"] = absl::Base64Escape(local_steps);
  json.update(record.ToJson());
  return json.dump();
}

ModelDescription DescribeModel(const Recipe& recipe, const Data& data) {
  ModelDescription description = ModelDescription::Of(recipe.model, data);
  if (recipe.network) {
    description.layers = recipe.network->text;
    description.image = data.train.shape;
  }
  return description;
}

}  // namespace kvtrain
