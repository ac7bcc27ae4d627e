#include "worker/data/load/load_libsvm.h"

#include <utility>

#include "worker/data/formats/libsvm.h"
#include "worker/data/load/sides.h"
#include "worker/data/load/targets.h"
#include "worker/data/packed_json.h"
#include "worker/data/tabular/table_source.h"
#include "worker/data/text/files.h"

namespace kvtrain {
namespace {

class LibSvmScan final : public RecordObserver {
 public:
  LibSvmScan(const DataOptions& options, const Labels& labels)
      : first_labels_(labels), progress_(options.on_progress), seen_{labels} {}

  absl::Status Observe(size_t /*file*/, const RowReader& row) override {
    progress_.Add();
    KVTRAIN_TRY(ReadLibSvmLine(row.cells().front(), seen_.labels, example_).status());
    seen_.targets.Add(example_.target);
    seen_.features += example_.features.size();
    return absl::OkStatus();
  }

  nlohmann::json TakeState() override {
    const Seen seen = std::exchange(seen_, {first_labels_});
    return {seen.labels.State(), seen.targets.State(), seen.features};
  }

  absl::Status Merge(const nlohmann::json& state, size_t /*first_file*/,
                     size_t /*lines_before*/) override {
    seen_.targets.Merge(state.at(1));
    seen_.features += state.at(2).get<uint64_t>();
    return seen_.labels.Merge(state.at(0));
  }

  absl::StatusOr<TabularDataset> Run(const DataOptions& options, const std::string& pattern) {
    KVTRAIN_ASSIGN(const std::vector<std::string> paths, ListFiles(pattern));
    std::vector<Layout> files;
    files.reserve(paths.size());
    for (const std::string& path : paths)
      files.push_back(
          {.path = path, .encoding = options.encoding, .format = Layout::Format::kLibSvm});
    TabularDataset tables;
    KVTRAIN_ASSIGN(tables.record_index,
                   RunFirstPass(files, {}, options.index_limits, options.readers, *this));
    const uint64_t records = tables.record_index.records();
    if (records == 0) return Invalid(pattern, ": there are no examples in it");
    seen_.labels.Freeze({});
    tables.labels = seen_.labels;
    tables.features_each = static_cast<double>(seen_.features) / static_cast<double>(records);
    return tables;
  }

  const NumberProfile& targets() const { return seen_.targets; }

 private:
  struct Seen {
    Labels labels;
    NumberProfile targets;
    uint64_t features = 0;
  };

  const Labels first_labels_;
  ProgressCounter progress_;
  Seen seen_;
  Example example_;
};

absl::StatusOr<Labels> NewLabels(const DataOptions& options) {
  return Labels::Create(options.label_map, options.task == "regress" ? Labels::Kind::kTargets
                                                                     : Labels::Kind::kWholeNumbers);
}

// From as many examples as the shuffling buffer takes, from all over the files.
absl::StatusOr<FeatureScales> FitScalesToSample(const DataOptions& options,
                                                const TabularDataset& tables) {
  const auto source =
      StreamTables(std::make_shared<const TabularDataset>(tables), {}, /*buffer_records=*/1);
  const auto batches =
      source->Shuffled({.batch_size = BufferRecords(options, tables)}, /*seed=*/0, /*epoch=*/0);
  KVTRAIN_ASSIGN(const Batch sample, batches->Next());
  return FeatureScales::Fit(*sample.data, options.on_progress);
}

absl::Status AddLibSvmValidation(const DataOptions& options, const Labels& labels, Data& data) {
  KVTRAIN_ASSIGN(TabularDataset tables, LibSvmScan(options, labels).Run(options, options.valid));
  tables.feature_scales = data.feature_scales;
  return SetValidationSide(options, std::move(tables), data);
}

}  // namespace

absl::StatusOr<std::optional<Data>> StreamLibSvm(const DataOptions& options) {
  constexpr uint64_t kMaxHeldValidationBytes = 8 << 20;
  KVTRAIN_ASSIGN(const std::optional<uint64_t> train_bytes, SizeOfFiles(options.train));
  KVTRAIN_ASSIGN(const std::optional<uint64_t> valid_bytes, SizeOfFiles(options.valid));
  const std::optional<Preprocessing>& inherited = options.inherited;
  if (!train_bytes || !valid_bytes || (inherited && inherited->rules != kReadingRules))
    return std::nullopt;

  KVTRAIN_ASSIGN(Labels labels, NewLabels(options));
  if (inherited) KVTRAIN_TRY(labels.Inherit(inherited->classes));
  LibSvmScan scan(options, labels);
  KVTRAIN_ASSIGN(TabularDataset tables, scan.Run(options, options.train));
  if (tables.record_index.records() <= BufferRecords(options, tables) &&
      *valid_bytes <= kMaxHeldValidationBytes)
    return std::nullopt;

  Data data{.classes = tables.labels.classes()};
  if (options.task == "regress") tables.target_bounds = FitTarget(scan.targets(), data.rules, data);
  if (inherited) {
    data.feature_scales = inherited->feature_scales;
  } else {
    KVTRAIN_ASSIGN(data.feature_scales, FitScalesToSample(options, tables));
  }
  tables.feature_scales = data.feature_scales;
  if (!options.valid.empty() && data.classes.size() != 1)
    KVTRAIN_TRY(AddLibSvmValidation(options, tables.labels, data));
  KVTRAIN_TRY(SetTrainingSide(options, std::move(tables), data));
  return data;
}

absl::Status StreamLibSvmValidation(const DataOptions& options, Data& data) {
  KVTRAIN_ASSIGN(const std::optional<uint64_t> bytes, SizeOfFiles(options.valid));
  if (!bytes)
    return Invalid(options.valid, ": it is read twice, so it cannot be a pipe or a device");
  KVTRAIN_ASSIGN(Labels labels, NewLabels(options));
  KVTRAIN_TRY(labels.Inherit(data.classes));
  return AddLibSvmValidation(options, labels, data);
}

}  // namespace kvtrain
