#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/exception.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "worker/data/columnar/arrow_readers.h"
#include "worker/data/columnar/arrow_values.h"

namespace kvtrain {
namespace {

template <typename Value>
Value ValueOrThrow(arrow::Result<Value> result) {
  PARQUET_THROW_NOT_OK(result.status());
  return std::move(result).ValueUnsafe();
}

// The record batches of a file, in any order, or of a stream, in rising order.
class IpcBatches {
 public:
  // No `columns` means all.
  IpcBatches(const ColumnarFile::Source& source, bool is_stream, std::vector<int> columns) {
    // A mapping makes passing over a batch cost nothing, unless it is compressed.
    std::shared_ptr<arrow::io::RandomAccessFile> bytes = AsArrowFile(source.bytes);
    if (!source.is_remote) {
      bytes =
          ValueOrThrow(arrow::io::MemoryMappedFile::Open(source.path, arrow::io::FileMode::READ));
      mapping_ = ValueOrThrow(bytes->ReadAt(0, ValueOrThrow(bytes->GetSize())));
    }
    arrow::ipc::IpcReadOptions options;
    options.use_threads = false;
    options.included_fields = std::move(columns);
    if (is_stream) {
      stream_ = ValueOrThrow(arrow::ipc::RecordBatchStreamReader::Open(bytes, options));
    } else {
      file_ = ValueOrThrow(arrow::ipc::RecordBatchFileReader::Open(bytes, options));
    }
  }

  std::shared_ptr<arrow::Schema> schema() const {
    return file_ ? file_->schema() : stream_->schema();
  }
  bool is_stream() const { return !file_; }

  // Null past the last.
  std::shared_ptr<arrow::RecordBatch> Read(size_t index) {
    std::shared_ptr<arrow::RecordBatch> batch;
    for (; stream_ && next_in_stream_ <= index; ++next_in_stream_) {
      batch = ValueOrThrow(stream_->Next());
      ForgetPages();
    }
    if (file_ && std::cmp_less(index, file_->num_record_batches()))
      batch = ValueOrThrow(file_->ReadRecordBatch(static_cast<int>(index)));
    if (batch) PARQUET_THROW_NOT_OK(batch->Validate());
    ForgetPages();
    return batch;
  }

  // Pages that have been read would otherwise count as this process's memory.
  void ForgetPages() const {
    if (mapping_) madvise(const_cast<uint8_t*>(mapping_->data()), mapping_->size(), MADV_DONTNEED);
  }

 private:
  std::shared_ptr<arrow::Buffer> mapping_;
  // One of these is set.
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  size_t next_in_stream_ = 0;
};

class IpcReader final : public ThrowingReader {
 public:
  IpcReader(const ColumnarFile::Source& source, bool is_stream)
      : batches_(source, is_stream, {}), first_columns_(source, is_stream, {0}) {
    const std::shared_ptr<arrow::Schema> schema = batches_.schema();
    for (int i = 0; i < schema->num_fields(); ++i)
      AddLeaves(schema->field(i)->name(), *schema->field(i)->type(), {i});
  }

  uint64_t CountRows() override {
    FindBatchOf(UINT64_MAX);
    return starts_.back();
  }

  size_t Read(uint64_t first, size_t count, bool goes_on, std::span<CellColumn> columns) override {
    const size_t index = FindBatchOf(first);
    if (index + 1 == starts_.size()) return 0;
    if (!batch_ || batch_index_ != index) {
      batch_.reset();
      batch_ = batches_.Read(batch_index_ = index);
    }
    if (!batch_) return 0;
    count = std::min(count, starts_[index + 1] - first);
    const std::shared_ptr<arrow::RecordBatch> rows =
        batch_->Slice(static_cast<int64_t>(first - starts_[index]), static_cast<int64_t>(count));
    PARQUET_THROW_NOT_OK(rows->ValidateFull());
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].wanted != CellColumn::Wanted::kNothing)
        WriteLeaf(*rows, leaves_[i], columns[i]);
    }
    if (!goes_on && !batches_.is_stream()) batch_.reset();
    batches_.ForgetPages();
    return count;
  }

 private:
  // A column's index, and then that of a member of each struct on the way.
  using Leaf = std::vector<int>;

  void AddLeaves(const std::string& name, const arrow::DataType& type, const Leaf& leaf) {
    if (type.id() == arrow::Type::EXTENSION)
      return AddLeaves(name, *static_cast<const arrow::ExtensionType&>(type).storage_type(), leaf);
    if (type.id() == arrow::Type::DICTIONARY)
      return AddLeaves(name, *static_cast<const arrow::DictionaryType&>(type).value_type(), leaf);
    if (arrow::is_list_like(type.id())) return AddLeaves(name, *type.field(0)->type(), leaf);
    if (type.id() != arrow::Type::STRUCT) {
      names.push_back(name);
      leaves_.push_back(leaf);
      return;
    }
    for (int i = 0; i < type.num_fields(); ++i) {
      Leaf member = leaf;
      member.push_back(i);
      AddLeaves(name + "." + type.field(i)->name(), *type.field(i)->type(), member);
    }
  }

  static void WriteLeaf(const arrow::RecordBatch& rows, const Leaf& leaf, CellColumn& column) {
    const std::shared_ptr<arrow::Array> array = rows.column(leaf.front());
    CellWriter cells(
        column, arrow::is_integer(array->type_id()) || array->type_id() == arrow::Type::DOUBLE);
    for (int64_t row = 0; row < rows.num_rows(); ++row) {
      cells.BeginCell();
      WriteArrowValue(*array, row, std::span(leaf).subspan(1), cells);
      cells.EndCell();
    }
  }

  // The index of the batch that has the row, or else the number of batches.
  size_t FindBatchOf(uint64_t row) {
    while (row >= starts_.back()) {
      const std::shared_ptr<arrow::RecordBatch> batch = first_columns_.Read(starts_.size() - 1);
      if (!batch) break;
      starts_.push_back(starts_.back() + batch->num_rows());
    }
    return std::ranges::upper_bound(starts_, row) - starts_.begin() - 1;
  }

  IpcBatches batches_;
  // For counting rows, which need not decompress the other columns.
  IpcBatches first_columns_;
  std::vector<Leaf> leaves_;
  // The first row of each batch that has been counted, and of the next.
  std::vector<uint64_t> starts_ = {0};
  std::shared_ptr<arrow::RecordBatch> batch_;
  size_t batch_index_ = 0;
};

}  // namespace

std::unique_ptr<ThrowingReader> OpenIpc(const ColumnarFile::Source& source, bool is_stream) {
  return std::make_unique<IpcReader>(source, is_stream);
}

}  // namespace kvtrain
