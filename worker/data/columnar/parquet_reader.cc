#include <parquet/file_reader.h>
#include <parquet/schema.h>

#include <algorithm>
#include <utility>

#include "worker/data/columnar/arrow_readers.h"
#include "worker/data/columnar/parquet_column.h"

namespace kvtrain {
namespace {

// The names on the way to a leaf, but for those that only make up a list or a map.
std::string DottedName(const parquet::schema::Node& node) {
  const parquet::schema::Node* parent = node.parent();
  if (parent->parent() == nullptr) return node.name();
  const bool is_list_item =
      parent->parent()->logical_type()->is_list() &&
      static_cast<const parquet::schema::GroupNode*>(parent)->field_count() == 1;
  const bool is_wrapper = parent->logical_type()->is_list() || parent->logical_type()->is_map();
  std::string name = DottedName(*parent);
  return is_list_item || is_wrapper ? name : name.append(".").append(node.name());
}

class ParquetReader final : public ThrowingReader {
 public:
  explicit ParquetReader(ColumnarFile::Source source)
      : source_(std::move(source)), metadata_(parquet::ReadMetaData(AsArrowFile(source_.bytes))) {
    for (int i = 0; i < metadata_->num_columns(); ++i)
      names.push_back(DottedName(*metadata_->schema()->Column(i)->schema_node()));
    for (int i = 0; i < metadata_->num_row_groups(); ++i)
      starts_.push_back(starts_.back() + std::max<int64_t>(metadata_->RowGroup(i)->num_rows(), 0));
    open_.resize(names.size());
  }

  uint64_t CountRows() override { return starts_.back(); }

  size_t Read(uint64_t first, size_t count, bool goes_on, std::span<CellColumn> columns) override {
    if (first >= CountRows()) return 0;
    const auto next_group = std::ranges::upper_bound(starts_, first);
    const uint64_t in_group = first - next_group[-1];
    const auto group = metadata_->RowGroup(static_cast<int>(next_group - starts_.begin() - 1));
    count = std::min(count, *next_group - first);
    const bool continues = first == std::exchange(next_row_, first + count) && in_group > 0;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (!continues) open_[i].reset();
      if (columns[i].wanted == CellColumn::Wanted::kNothing) continue;
      if (!open_[i]) {
        open_[i] = ParquetColumn::Open(source_, *group, static_cast<int>(i),
                                       static_cast<int64_t>(in_group));
      }
      open_[i]->Read(count, columns[i]);
      // Finding the place again in an object would take a request for every page before it.
      if (!goes_on && !source_.is_remote) open_[i].reset();
    }
    return count;
  }

 private:
  const ColumnarFile::Source source_;
  const std::shared_ptr<parquet::FileMetaData> metadata_;
  // The first row of each row group, and then the number of rows.
  std::vector<uint64_t> starts_ = {0};
  // By column: null, or a reader that is at `next_row_`.
  std::vector<std::unique_ptr<ParquetColumn>> open_;
  uint64_t next_row_ = 0;
};

}  // namespace

std::unique_ptr<ThrowingReader> OpenParquet(const ColumnarFile::Source& source) {
  return std::make_unique<ParquetReader>(source);
}

}  // namespace kvtrain
