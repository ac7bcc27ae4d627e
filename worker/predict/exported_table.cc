#include "worker/predict/exported_table.h"

#include <algorithm>

#include "kvstore/base/status.h"

namespace kvtrain {

absl::Status ExportedTable::Load(const TensorFile& file, const std::string& name, size_t width) {
  width_ = width;
  const auto rows = file.tensors().find(name + ".rows");
  for (const ExportType type : {ExportType::kBFloat16, ExportType::kInt8}) {
    if (rows != file.tensors().end() && rows->second.dtype == TensorTypeOf(type)) type_ = type;
  }
  KVTRAIN_ASSIGN(ids_, file.Ids(name + ".ids"));
  KVTRAIN_ASSIGN(rows_, file.BytesOf(name + ".rows", TensorTypeOf(type_), {ids_.size(), width}));
  if (type_ == ExportType::kInt8) {
    KVTRAIN_ASSIGN(scales_, file.Floats(name + ".scales", {ids_.size()}));
  }
  return absl::OkStatus();
}

const float* ExportedTable::LookUp(std::span<const uint64_t> ids) {
  found_.assign(ids.size() * width_, 0);
  const size_t row_bytes = width_ * BytesPerValue(TensorTypeOf(type_));
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto id = static_cast<int64_t>(ids[i]);
    const auto place = std::lower_bound(ids_.begin(), ids_.end(), id);
    if (place == ids_.end() || *place != id) continue;
    const auto index = static_cast<size_t>(place - ids_.begin());
    DecodeRow(type_, &rows_[index * row_bytes], scales_ == nullptr ? 1 : scales_[index],
              {&found_[i * width_], width_});
  }
  return found_.data();
}

}  // namespace kvtrain
