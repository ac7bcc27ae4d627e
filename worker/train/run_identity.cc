#include "worker/train/run_identity.h"

#include <xxhash.h>

#include <array>
#include <memory>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

using SettingList = nlohmann::ordered_json;

// Of a stream, whose schema and size speak for the rest.
constexpr size_t kExamplesHashed = 1024;

template <typename... Arrays>
uint64_t HashOfArrays(uint64_t hash, const Arrays&... arrays) {
  ((hash = XXH3_64bits_withSeed(arrays.data(), arrays.size() * sizeof(arrays[0]), hash)), ...);
  return hash;
}

constexpr const char* kValidationData = "the validation data";

// `source` is that of `in_memory`, unless it is `streamed`.
absl::StatusOr<std::string> DescribeData(const Data& data, const Dataset& in_memory,
                                         const Source& source, bool streamed) {
  if (source.size() == 0) return "none";
  const Dataset* examples = &in_memory;
  std::unique_ptr<Batches> stream;
  if (streamed) {
    stream = source.InOrder({.batch_size = kExamplesHashed});
    KVTRAIN_ASSIGN(const Batch first, stream->Next());
    examples = first.data;
  }
  const std::string form =
      absl::StrCat(absl::StrJoin(data.classes, ","), data.schema ? data.schema->ToJson() : "");
  const uint64_t hash = HashOfArrays(0, form, examples->labels, examples->targets, examples->pixels,
                                     examples->ids, examples->values, examples->numbers);
  return absl::StrFormat("%d examples with hash %016x", source.size(), hash);
}

std::string DescribeCompression(const Compression& compression) {
  if (compression.type == Compression::Type::kTwoBit)
    return absl::StrCat("2bit at ", compression.pos_threshold);
  constexpr std::array kNames = {"none", "2bit", "2bit-auto", "bf16", "fp16"};
  return kNames.at(static_cast<size_t>(compression.type));
}

std::vector<std::string> Differences(const SettingList& now, const SettingList& before) {
  std::vector<std::string> differences;
  for (const auto& [name, value] : now.items()) {
    if (!before.contains(name) || before[name] == value) continue;
    differences.push_back(
        absl::StrCat(name, " was ", before[name].dump(), " and is now ", value.dump()));
  }
  return differences;
}

}  // namespace

absl::StatusOr<RunIdentity> RunIdentity::Of(const TrainOptions& options, const Data& data,
                                            const KVStore& store) {
  const Recipe& recipe = options.recipe;
  KVTRAIN_ASSIGN(const std::string examples, DescribeData(data, data.train, *data.TrainingSource(),
                                                          data.train_stream != nullptr));
  KVTRAIN_ASSIGN(
      const std::string validation,
      DescribeData(data, data.valid, *data.ValidationSource(), data.valid_stream != nullptr));
  RunIdentity identity{
      .fixed = {{"--workers", store.num_workers()},
                {"--batch-size", options.batch_size},
                {"--seed", options.seed},
                {"--model", recipe.model},
                {"--optimizer", NameOf(recipe.optimizer)},
                {"the training data", examples}},
      .adjustable = {{"--epochs", options.patience == 0 ? SettingList(options.epochs)
                                                        : SettingList("not given")},
                     {kValidationData, validation},
                     {"--schedule", recipe.schedule == Schedule::kCosine ? "cosine" : "constant"},
                     {"the store", store.type()},
                     {"--staleness", options.staleness},
                     {"--compression", DescribeCompression(options.compression)},
                     {"--checkpoint-every", options.checkpoint_every}}};
  if (recipe.network) {
    identity.fixed["the hash of the layers"] =
        absl::StrFormat("%016x", HashOfArrays(0, recipe.network->text));
  } else {
    identity.fixed["--embedding-dim"] = recipe.factors->dim;
    identity.adjustable["--row-compression"] = DescribeCompression(options.tables.compression);
    identity.adjustable["--min-count"] = options.tables.min_count;
    identity.adjustable["--ttl-steps"] = options.tables.ttl_steps.value_or(0);
    identity.adjustable["--max-rows"] = options.tables.max_rows.value_or(0);
  }
  optim::ForEachSetting(recipe.optimizer, [&](const char* name, auto value) {
    identity.adjustable[absl::StrCat("the optimizer's ", name)] = value;
  });
  return identity;
}

absl::Status RunIdentity::CheckSameOnAllWorkers(KVStore& store) const {
  const std::string plan =
      absl::StrCat(fixed["the training data"].dump(), fixed["--seed"].dump(), ",",
                   fixed["--batch-size"].dump(), ",", adjustable["--epochs"].dump(), ",",
                   adjustable["--checkpoint-every"].dump(), adjustable[kValidationData].dump());
  const std::array own = {static_cast<double>(HashOfArrays(0, plan) >> 12)};
  std::array<double, 1> first{};
  KVTRAIN_TRY(store.broadcast("kvtrain/plan", own, first, {.reduction = true}));
  if (own == first) return absl::OkStatus();
  return Invalid("worker ", store.rank(), "'s data, seed, epochs, batch size or ",
                 "steps between checkpoints differ from worker 0's");
}

absl::StatusOr<std::vector<std::string>> RunIdentity::ChangesSince(
    const RunIdentity& earlier) const {
  const std::vector<std::string> conflicts = Differences(fixed, earlier.fixed);
  if (conflicts.empty()) return Differences(adjustable, earlier.adjustable);
  return Invalid("the checkpoint is of another run: ", absl::StrJoin(conflicts, "; "),
                 ". To start from its values, pass --init-from and a new --job-dir");
}

std::vector<std::string> RunIdentity::TrainingChangesSince(const RunIdentity& earlier) const {
  SettingList now = adjustable;
  for (const char* name : {"--epochs", "--checkpoint-every", kValidationData}) now.erase(name);
  for (const char* name : {"--model", "--optimizer", "--batch-size"}) now[name] = fixed[name];
  SettingList before = earlier.adjustable;
  before.update(earlier.fixed);
  return Differences(now, before);
}

bool RunIdentity::HasValidationOf(const RunIdentity& earlier) const {
  return earlier.adjustable.value(kValidationData, SettingList()) == adjustable[kValidationData];
}

}  // namespace kvtrain
