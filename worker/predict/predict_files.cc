#include "worker/predict/predict_files.h"

#include "kvstore/base/status.h"
#include "worker/data/formats/idx.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/tabular/find_layout.h"
#include "worker/data/tabular/record_checker.h"
#include "worker/data/tabular/unknown_values.h"
#include "worker/data/text/decoder.h"
#include "worker/data/text/files.h"
#include "worker/models/factor_plan.h"

namespace kvtrain {
namespace {

absl::StatusOr<LayoutHints> HintsFrom(const Schema& schema, const PredictOptions& options) {
  LayoutHints hints{.header_has = {schema.names()},
                    .remedy =
                        "it needs the columns that the model was trained on; name those of a file "
                        "without a header with --columns",
                    .encoding = options.encoding,
                    .expected_keys = schema.names()};
  KVTRAIN_ASSIGN(hints.delimiter, ParseDelimiter(options.delimiter));
  KVTRAIN_ASSIGN(const Names given, ParseNames("--columns", options.columns));
  if (!given.empty()) {
    hints.without_header = {given};
  } else if (!schema.file_columns().empty()) {
    hints.without_header = {schema.file_columns(), schema.file_columns()};
    std::erase(hints.without_header.back(), schema.label());
  }
  return hints;
}

absl::StatusOr<UnknownValues> WatchUnknownValues(const Snapshot& model, const Schema& schema,
                                                 const PredictOptions& options) {
  KVTRAIN_ASSIGN(const Names allowed, ParseNames("--allow-unknown", options.allow_unknown));
  const Layout columns{.path = "--allow-unknown: the model", .names = schema.names()};
  KVTRAIN_ASSIGN(const std::vector<size_t> allowed_indices, columns.IndicesOf(allowed));
  KVTRAIN_ASSIGN(const MappedTable* weights, model.FindTable(kWeightTable));
  const auto knows = [weights](uint64_t id) { return weights->Has(id); };
  return UnknownValues(schema, knows, allowed_indices);
}

absl::Status RefuseIfCertain(const std::string& path,
                             const std::vector<UnknownValues::Diagnostic>& diagnostics) {
  for (const auto& [message, is_certain] : diagnostics) {
    if (is_certain) {
      return Invalid(path, ": ", message,
                     "; write them as the training data did or, if they are really new, name the "
                     "column in --allow-unknown");
    }
  }
  return absl::OkStatus();
}

// Reads the tables once without predicting. Returns each file's decimal marks.
absl::StatusOr<std::vector<std::vector<DecimalMark>>> CheckTables(
    const Snapshot& model, const Schema& schema, const std::vector<Layout>& layouts,
    const PredictOptions& options, const WarningHandler& on_note) {
  KVTRAIN_ASSIGN(const DecimalMark given, ParseDecimalMark(options.decimal));
  RecordChecker checker(schema, layouts.size(), given);
  KVTRAIN_ASSIGN(UnknownValues unknown, WatchUnknownValues(model, schema, options));
  for (size_t file = 0; file < layouts.size(); ++file) {
    const Layout& layout = layouts[file];
    KVTRAIN_ASSIGN(const std::vector<size_t> indices, layout.IndicesOf(schema.names()));
    KVTRAIN_ASSIGN(const auto rows, RowReader::Open(layout, layout.start, {.columns = indices}));
    for (Example example;;) {
      KVTRAIN_ASSIGN(const bool found, rows->Next());
      if (!found) break;
      KVTRAIN_TRY(rows->WithLocation(checker.Check(file, *rows, indices, example)));
      unknown.Observe(rows->cells(), indices, example);
    }
    KVTRAIN_TRY(RefuseIfCertain(layout.path, unknown.EndFile()));
  }
  const std::vector<UnknownValues::Diagnostic> diagnostics = unknown.OverAllFiles();
  KVTRAIN_TRY(RefuseIfCertain(options.data, diagnostics));
  for (const UnknownValues::Diagnostic& diagnostic : diagnostics) on_note(diagnostic.message);
  return checker.Finish();
}

absl::Status PredictTable(const Schema& schema, const Layout& layout,
                          std::span<const DecimalMark> marks, const Names& kept,
                          PredictionWriter& writer, const WarningHandler& on_note) {
  KVTRAIN_ASSIGN(const std::vector<size_t> indices, layout.IndicesOf(schema.names()));
  KVTRAIN_ASSIGN(const std::vector<size_t> kept_indices, layout.IndicesOf(kept));
  RowReader::Options wanted{.columns = indices};
  wanted.columns.insert(wanted.columns.end(), kept_indices.begin(), kept_indices.end());
  KVTRAIN_ASSIGN(const auto rows, RowReader::Open(layout, layout.start, wanted));
  std::vector<absl::string_view> kept_cells(kept.size());
  for (Example example;;) {
    KVTRAIN_ASSIGN(const bool found, rows->Next());
    if (!found) break;
    KVTRAIN_TRY(rows->WithLocation(schema.Encode(rows->cells(), indices, marks, example)));
    for (size_t i = 0; i < kept.size(); ++i) kept_cells[i] = rows->cells()[kept_indices[i]];
    KVTRAIN_TRY(writer.Add(example, kept_cells));
  }
  if (rows->empty_records() > 0) {
    on_note(absl::StrCat(layout.path, ": ", rows->empty_records(),
                         " rows whose cells are all empty get no prediction"));
  }
  return absl::OkStatus();
}

absl::Status PredictTables(const Snapshot& model, const PredictOptions& options,
                           const PredictionWriter::Sink& sink, const WarningHandler& on_note) {
  const Schema& schema = *model.description().schema;
  KVTRAIN_ASSIGN(const Names kept, ParseNames("--keep", options.keep));
  KVTRAIN_ASSIGN(const LayoutHints hints, HintsFrom(schema, options));
  std::vector<std::string> notes;
  KVTRAIN_ASSIGN(const std::vector<Layout> layouts, FindLayouts(options.data, hints, notes));
  for (const std::string& note : notes) on_note(note);
  KVTRAIN_ASSIGN(const auto marks, CheckTables(model, schema, layouts, options, on_note));

  KVTRAIN_ASSIGN(const Names headings, SplitNames("--keep", options.keep));
  PredictionWriter writer(model, headings, sink);
  for (size_t file = 0; file < layouts.size(); ++file)
    KVTRAIN_TRY(PredictTable(schema, layouts[file], marks[file], kept, writer, on_note));
  return writer.Flush();
}

absl::Status PredictImages(const std::string& path, const Dataset& empty_dataset,
                           PredictionWriter& writer) {
  KVTRAIN_ASSIGN(const Dataset images, ReadIdxImages(path));
  if (images.width == empty_dataset.width) return writer.Add(images);
  return Invalid(path, ": its images have ", images.width, " values, but the model takes ",
                 empty_dataset.width);
}

}  // namespace

absl::Status PredictFiles(const Snapshot& model, const PredictOptions& options,
                          const PredictionWriter::Sink& sink, const WarningHandler& on_note) {
  KVTRAIN_TRY(Within(model.origin().path, model.CheckPredicts()));
  if (!options.encoding.empty()) KVTRAIN_TRY(Decoder::Open(options.encoding).status());
  if (model.description().schema) return PredictTables(model, options, sink, on_note);
  if (!(options.keep + options.columns + options.delimiter + options.decimal +
        options.allow_unknown)
           .empty()) {
    return Invalid(
        "--keep, --columns, --delimiter, --decimal and --allow-unknown are for a model that was "
        "trained on a table");
  }
  KVTRAIN_ASSIGN(const std::vector<std::string> files, ListFiles(options.data));
  PredictionWriter writer(model, {}, sink);
  const std::optional<FeatureScales>& scales = model.description().feature_scales;
  const auto add = [&](absl::string_view /*label*/, Example& example) {
    if (scales) scales->Apply(example);
    return writer.Add(example, {});
  };
  const bool sparse = model.empty_dataset().is_sparse();
  if (!sparse && !options.encoding.empty())
    return Invalid("--encoding is for text, and IDX files are binary");
  for (const std::string& path : sparse ? files : WithoutLabelFiles(files)) {
    KVTRAIN_TRY(sparse ? ForEachInLibSvm(path, options.encoding, add)
                       : PredictImages(path, model.empty_dataset(), writer));
  }
  return writer.Flush();
}

}  // namespace kvtrain
