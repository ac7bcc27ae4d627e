#include "worker/predict/predict_files.h"

#include "kvstore/base/status.h"
#include "worker/data/formats/files.h"
#include "worker/data/formats/idx.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/tabular/load_tables.h"

namespace kvtrain {
namespace {

absl::StatusOr<LayoutHints> HintsFrom(const Schema& schema, const PredictOptions& options) {
  LayoutHints hints{.header_has = {schema.names()},
                    .remedy =
                        "it needs the columns that the model was trained on; name those of a file "
                        "without a header with --columns"};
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

absl::Status PredictTable(const Schema& schema, const Layout& layout, const Names& kept,
                          PredictionWriter& writer, const WarningHandler& on_note) {
  KVTRAIN_ASSIGN(const std::vector<size_t> places, layout.Places(schema.names()));
  KVTRAIN_ASSIGN(const std::vector<size_t> kept_places, layout.Places(kept));
  KVTRAIN_ASSIGN(RowReader rows, RowReader::Open(layout, layout.start));
  std::vector<absl::string_view> kept_cells(kept.size());
  for (Example example;;) {
    KVTRAIN_ASSIGN(const bool found, rows.Next());
    if (!found) break;
    KVTRAIN_TRY(rows.Here(schema.Encode(rows.cells(), places, example)));
    for (size_t i = 0; i < kept.size(); ++i) kept_cells[i] = rows.cells()[kept_places[i]];
    KVTRAIN_TRY(writer.Add(example, kept_cells));
  }
  if (rows.empty_records() > 0) {
    on_note(absl::StrCat(layout.path, ": ", rows.empty_records(),
                         " rows whose cells are all empty get no prediction"));
  }
  return absl::OkStatus();
}

absl::Status PredictTables(const ExportedModel& model, const PredictOptions& options,
                           const PredictionWriter::Sink& sink, const WarningHandler& on_note) {
  const Schema& schema = *model.description().schema;
  KVTRAIN_ASSIGN(const Names kept, ParseNames("--keep", options.keep));
  KVTRAIN_ASSIGN(const LayoutHints hints, HintsFrom(schema, options));
  std::vector<std::string> notes;
  KVTRAIN_ASSIGN(const std::vector<Layout> layouts, FindLayouts(options.data, hints, notes));
  for (const std::string& note : notes) on_note(note);

  KVTRAIN_ASSIGN(const Names headings, SplitNames("--keep", options.keep));
  PredictionWriter writer(model, headings, sink);
  for (const Layout& layout : layouts)
    KVTRAIN_TRY(PredictTable(schema, layout, kept, writer, on_note));
  return writer.Flush();
}

absl::Status PredictImages(const std::string& path, const Dataset& form, PredictionWriter& writer) {
  KVTRAIN_ASSIGN(const Dataset images, ReadIdxImages(path));
  if (images.width == form.width) return writer.Add(images);
  return Invalid(path, ": its images have ", images.width, " values, but the model takes ",
                 form.width);
}

}  // namespace

absl::Status PredictFiles(const ExportedModel& model, const PredictOptions& options,
                          const PredictionWriter::Sink& sink, const WarningHandler& on_note) {
  if (model.description().schema) return PredictTables(model, options, sink, on_note);
  if (!(options.keep + options.columns + options.delimiter).empty()) {
    return Invalid("--keep, --columns and --delimiter are for a model that was trained on a table");
  }
  KVTRAIN_ASSIGN(const std::vector<std::string> files, ListFiles(options.data));
  PredictionWriter writer(model, {}, sink);
  const auto add = [&](absl::string_view /*label*/, const Example& example) {
    return writer.Add(example, {});
  };
  const bool sparse = model.form().is_sparse();
  for (const std::string& path : sparse ? files : WithoutLabelFiles(files)) {
    KVTRAIN_TRY(sparse ? ForEachInLibSvm(path, add) : PredictImages(path, model.form(), writer));
  }
  return writer.Flush();
}

}  // namespace kvtrain
