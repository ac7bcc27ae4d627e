#include "worker/data/tabular/block_reader.h"

#include <algorithm>

#include "worker/data/formats/libsvm.h"

namespace kvtrain {

absl::StatusOr<BlockReader> BlockReader::Open(const TabularDataset& tables, const Holdout& side,
                                              const BlockRange& range, bool is_one_of_many) {
  const RecordIndex::Block& block = *range.block;
  const Layout& layout = tables.record_index.files[block.file];
  BlockReader reader(tables, side, range);
  RowReader::Options options{.saves_memory = is_one_of_many};
  if (is_one_of_many) options.expected_records = block.skip + block.count;
  if (const std::optional<Schema>& schema = tables.schema) {
    KVTRAIN_ASSIGN(reader.columns_,
                   RecordColumns::In(layout, schema->names(), schema->label(), tables.extra));
    options.columns = reader.columns_.LabelAndExtras();
    for (size_t i = 0; i < schema->columns().size(); ++i) {
      (schema->columns()[i].is_numeric() ? options.numeric : options.columns)
          .push_back(reader.columns_.indices[i]);
    }
  }
  KVTRAIN_ASSIGN(reader.rows_, RowReader::Open(layout, block.start, options));
  return reader;
}

absl::Status BlockReader::Read(Labels& labels, Example& example) {
  for (;;) {
    KVTRAIN_ASSIGN(const bool found, rows_->Next());
    if (!found)
      return rows_->WithLocation(Invalid("the file has become shorter since training began"));
    const uint64_t record = record_++;
    if (record < left_.block->first || !side_->Has(record)) continue;
    if (left_.skip == 0) break;
    --left_.skip;
  }
  --left_.take;
  KVTRAIN_TRY(rows_->WithLocation(Encode(labels, example)));
  if (tables_->target_bounds) example.target = tables_->target_bounds->Clip(example.target);
  return absl::OkStatus();
}

absl::Status BlockReader::Encode(Labels& labels, Example& example) const {
  const std::span<const absl::string_view> cells = rows_->cells();
  if (!tables_->schema) {
    KVTRAIN_TRY(ReadLibSvmLine(cells.front(), labels, example).status());
    if (tables_->feature_scales) tables_->feature_scales->Apply(example);
    return absl::OkStatus();
  }
  const std::vector<DecimalMark>& marks = tables_->marks[left_.block->file];
  KVTRAIN_TRY(labels.Read(cells[columns_.label()], example, marks.back()));
  KVTRAIN_ASSIGN(const double weight, columns_.WeightIn(cells, marks.back()));
  example.weight = static_cast<float>(weight / tables_->mean_weight);
  example.group = columns_.GroupIn(cells);
  return tables_->schema->Encode(cells, columns_.indices, marks, example, rows_->numbers());
}

}  // namespace kvtrain
