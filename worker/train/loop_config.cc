#include "worker/train/loop_config.h"

#include <xxhash.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "kvstore/job/compression_names.h"
#include "kvstore/wire/key_layout.h"
#include "worker/train/saved_run.h"

namespace kvtrain {
namespace {

// Streamed data is known by its schema, its size and this many of its first examples.
constexpr size_t kStreamedExamplesHashed = 1024;

template <typename... Arrays>
uint64_t HashOfArrays(uint64_t hash, const Arrays&... arrays) {
  ((hash = XXH3_64bits_withSeed(arrays.data(), arrays.size() * sizeof(arrays[0]), hash)), ...);
  return hash;
}

// Checkpoints store this text. The examples are those of `stream`, or if that is null `in_memory`.
absl::StatusOr<std::string> IdentifyExamples(const Data& data, const Dataset& in_memory,
                                             const Source* stream) {
  const size_t size = stream != nullptr ? stream->size() : in_memory.size();
  if (size == 0) return "none";
  const Dataset* examples = &in_memory;
  std::unique_ptr<Batches> batches;
  if (stream != nullptr) {
    batches = stream->InOrder({.batch_size = kStreamedExamplesHashed});
    KVTRAIN_ASSIGN(const Batch first, batches->Next());
    examples = first.data;
  }
  const std::string form =
      absl::StrCat(absl::StrJoin(data.classes, ","), data.schema ? data.schema->ToJson() : "");
  uint64_t hash = HashOfArrays(0, form, examples->labels, examples->targets, examples->pixels,
                               examples->ids, examples->values, examples->numbers);
  if (data.has_weights) hash = HashOfArrays(hash, examples->weights);
  return absl::StrFormat("%d examples with hash %016x", size, hash);
}

std::string DescribeCompression(const Compression& compression) {
  if (compression.type != Compression::Type::kTwoBit) return CompressionName(compression.type);
  return absl::StrCat("2bit at ", compression.pos_threshold);
}

absl::StatusOr<loop::RunSettings> SettingsOf(const TrainOptions& options, const Data& data,
                                             const KVStore& store) {
  const Recipe& recipe = options.recipe;
  KVTRAIN_ASSIGN(const std::string train,
                 IdentifyExamples(data, data.train, data.train_stream.get()));
  KVTRAIN_ASSIGN(const std::string valid,
                 IdentifyExamples(data, data.valid, data.valid_stream.get()));
  loop::RunSettings settings{
      .data = {{"the training data", train}, {"--seed", options.seed}},
      .model = {{"--model", recipe.model},
                {"--optimizer", NameOf(recipe.optimizer)},
                {"--batch-size", options.batch_size}},
      .validation = {{"the validation data", valid}},
      .length = {{"--epochs", options.length.epochs},
                 {"--checkpoint-every", options.checkpoint_every}},
      .training = {{"--schedule", NameOf(recipe.schedule)},
                   {"the store", store.type()},
                   {"--staleness", options.staleness},
                   {"--compression", DescribeCompression(options.compression)}}};
  const LocalStepOptions local = options.local_steps.value_or(LocalStepOptions{.period = 0});
  settings.training.update({{"--local-steps", local.period},
                            {"--outer-lr", local.outer_lr},
                            {"--outer-momentum", local.outer_momentum}});
  if (data.has_groups) settings.training["--group"] = "given";
  if (options.length.patience > 0) settings.length["--epochs"] = "not given";
  if (recipe.network) {
    settings.model["the hash of the layers"] =
        absl::StrFormat("%016x", HashOfArrays(0, recipe.network->text));
  } else if (recipe.factors) {
    settings.model["--embedding-dim"] = recipe.factors->dim;
    settings.model["--row-dtype"] = NameOf(options.tables.dtype);
    settings.training["--row-compression"] = DescribeCompression(options.tables.compression);
    settings.training["--min-count"] = options.tables.min_count;
    settings.training["--ttl-steps"] = options.tables.ttl_steps.value_or(0);
    settings.training["--max-rows"] = options.tables.max_rows.value_or(0);
  }
  optim::ForEachSetting(recipe.optimizer, [&](const char* name, auto value) {
    settings.training[absl::StrCat("the optimizer's ", name)] = value;
  });
  return settings;
}

RunDescription DescribeRun(const TrainOptions& options, const Data& data, const KVStore& store) {
  const Recipe& recipe = options.recipe;
  nlohmann::ordered_json optimizer = {{"name", NameOf(recipe.optimizer)}};
  optim::ForEachSetting(recipe.optimizer,
                        [&](const char* name, auto value) { optimizer[name] = value; });
  RunDescription description{
      .data_notes = data.notes,
      .data =
          absl::StrCat(data.TrainingSource()->size(), " examples",
                       data.target ? "" : absl::StrCat(" in ", data.classes.size(), " classes")),
      .model_summary = recipe.network ? recipe.network->Summary() : "",
      .settings = {{"model", recipe.model},
                   {"classes", data.classes},
                   {"batch_size", options.batch_size},
                   {"seed", options.seed},
                   {"optimizer", optimizer},
                   {"schedule", NameOf(recipe.schedule)},
                   {"store", store.type()},
                   {"compression", CompressionName(options.compression.type)},
                   {"workers", store.worker_counts().starting},
                   {"device", options.device},
                   {"threads", options.threads}},
      .model_metadata = DescribeModel(recipe, data).ToMetadata(),
  };
  if (options.local_steps) description.settings["local_steps"] = options.local_steps->period;
  return description;
}

loop::DataSpec DataSpecOf(const Data& data, size_t batch_size) {
  const std::shared_ptr<const Source> source = data.TrainingSource();
  const bool streamed = data.train_stream != nullptr;
  return {.examples = source->size(),
          .batch_size = batch_size,
          .shard_sizes =
              [source](const loop::Division& division) {
                std::vector<uint64_t> sizes(division.shards);
                for (size_t shard = 0; shard < sizes.size(); ++shard)
                  sizes[shard] = source->ShuffledCount(ShardOf(division, shard));
                return sizes;
              },
          .round_robin = !streamed,
          .access = streamed ? loop::ShardAccess::kSequential : loop::ShardAccess::kRandom};
}

}  // namespace

absl::StatusOr<loop::LoopConfig> MakeLoopConfig(const TrainOptions& options, const Data& data,
                                                const KVStore& store) {
  KVTRAIN_ASSIGN(loop::RunSettings settings, SettingsOf(options, data, store));
  return loop::LoopConfig{.folder = options.folder,
                          .data = DataSpecOf(data, options.batch_size),
                          .length = options.length,
                          .settings = std::move(settings),
                          .description = DescribeRun(options, data, store),
                          .export_type = options.export_type,
                          .checkpoint_every = options.checkpoint_every,
                          .sync_interval = options.sync_interval,
                          .min_save_interval = options.min_save_interval,
                          .rejoining = store.restarted()};
}

}  // namespace kvtrain
