#include "worker/predict/mapped_model.h"

#include <utility>

#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

// The rows must be a matrix.
absl::StatusOr<MappedTable> TableOfExport(const std::shared_ptr<const TensorFile>& file,
                                          const std::string& name, const SafeTensor& rows) {
  SortedRows::Columns columns;
  for (const ExportType type : {ExportType::kBFloat16, ExportType::kInt8}) {
    if (rows.dtype == TensorTypeOf(type)) columns.type = type;
  }
  const size_t width = rows.shape[1];
  if (width == 0 || width > kMaxRowValues)
    return Invalid(Quoted(rows.name), " has rows of ", width);
  KVTRAIN_ASSIGN(columns.ids, file->Ids(name + ".ids"));
  KVTRAIN_ASSIGN(const std::span<const std::byte> bytes,
                 file->BytesOf(rows.name, TensorTypeOf(columns.type), {columns.ids.size(), width}));
  columns.rows = bytes.data();
  columns.stride = width * BytesPerValue(rows.dtype);
  if (columns.type == ExportType::kInt8) {
    KVTRAIN_ASSIGN(columns.scales, file->Floats(name + ".scales", {columns.ids.size()}));
  }
  return MappedTable(width, {std::make_shared<const SortedRows>(file, columns)});
}

}  // namespace

absl::StatusOr<MappedModel> MappedModel::OfExport(TensorFile opened) {
  KVTRAIN_TRY(VerifyModel(opened));
  const auto file = std::make_shared<const TensorFile>(std::move(opened));
  MappedModel model{.metadata = file->metadata(), .owners = {file}};
  for (const auto& [name, tensor] : file->tensors()) {
    absl::string_view stem = name;
    if (absl::ConsumeSuffix(&stem, ".rows") && tensor.shape.size() == 2 &&
        file->tensors().contains(absl::StrCat(stem, ".ids"))) {
      KVTRAIN_ASSIGN(MappedTable table, TableOfExport(file, std::string(stem), tensor));
      model.tables.emplace(stem, std::move(table));
    } else if (tensor.dtype == "F32") {
      KVTRAIN_ASSIGN(const auto bytes, file->BytesOf(name, "F32", tensor.shape));
      model.dense[name] = {tensor.shape, {bytes}};
    }
  }
  return model;
}

std::vector<uint64_t> MappedModel::ShapeOf(const std::string& name) const {
  const auto found = dense.find(name);
  return found == dense.end() ? std::vector<uint64_t>() : found->second.shape;
}

}  // namespace kvtrain
