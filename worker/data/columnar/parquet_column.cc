#include "worker/data/columnar/parquet_column.h"

#include <arrow/buffer.h>
#include <arrow/util/decimal.h>
#include <parquet/column_reader.h>
#include <parquet/exception.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/portable.h"
#include "worker/data/columnar/arrow_readers.h"
#include "worker/data/columnar/cell_writer.h"

namespace kvtrain {
namespace {

// The bytes of a column chunk. Unlike Arrow's streams, it does not fetch the pages that are
// skipped.
class ChunkStream final : public arrow::io::InputStream {
 public:
  ChunkStream(const ColumnarFile::Source& source, int64_t offset, int64_t bytes)
      : file_(*source.bytes),
        min_read_(source.is_remote ? 1 << 20 : 0),
        position_(offset),
        end_(offset + bytes) {}

  void SkipNextRead() { skips_ = true; }

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  arrow::Result<std::string_view> Peek(int64_t bytes) override {
    return std::string_view(*Fetch(bytes));
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    std::shared_ptr<arrow::Buffer> read = std::exchange(skips_, false) ? Fetch(0) : Fetch(bytes);
    position_ = std::min(position_ + bytes, end_);
    return read;
  }

  arrow::Result<int64_t> Read(int64_t bytes, void* out) override {
    ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Buffer> read, Read(bytes));
    std::memcpy(out, read->data(), read->size());
    return read->size();
  }

 private:
  std::shared_ptr<arrow::Buffer> Fetch(int64_t bytes) {
    bytes = std::min(bytes, end_ - position_);
    if (!buffer_ || position_ + bytes > buffered_at_ + buffer_->size()) {
      buffer_ = ReadRange(file_, position_, std::min(std::max(bytes, min_read_), end_ - position_));
      buffered_at_ = position_;
    }
    const int64_t start = position_ - buffered_at_;
    return arrow::SliceBuffer(buffer_, start, std::min(bytes, buffer_->size() - start));
  }

  const blob::Reader& file_;
  const int64_t min_read_;
  int64_t position_;
  const int64_t end_;
  std::shared_ptr<arrow::Buffer> buffer_;
  int64_t buffered_at_ = 0;
  bool skips_ = false;
};

// What a column's physical values stand for.
class ValueMeaning {
 public:
  explicit ValueMeaning(const parquet::ColumnDescriptor& column)
      : type_(column.logical_type()->type()),
        decimals_(column.type_scale()),
        fixed_bytes_(column.type_length()) {
    const parquet::LogicalType* logical = column.logical_type().get();
    if (const auto* whole = dynamic_cast<const parquet::IntLogicalType*>(logical))
      is_unsigned_ = !whole->is_signed();
    if (const auto* time = dynamic_cast<const parquet::TimeLogicalType*>(logical))
      per_second_ = TicksPerSecond(time->time_unit());
    if (const auto* time = dynamic_cast<const parquet::TimestampLogicalType*>(logical))
      per_second_ = TicksPerSecond(time->time_unit());
  }

  bool is_plain() const { return type_ == Type::NONE || type_ == Type::INT; }

  void Write(bool value, CellWriter& out) const { out.AddBool(value); }
  void Write(float value, CellWriter& out) const { out.Add(value); }
  void Write(double value, CellWriter& out) const { out.Add(value); }

  template <typename Integer>
  void Write(Integer value, CellWriter& out) const requires std::is_signed_v<Integer> {
    if (is_unsigned_) return out.Add(static_cast<std::make_unsigned_t<Integer>>(value));
    if (is_plain()) return out.Add(value);
    if (type_ == Type::DATE) return out.AddDate(value);
    if (type_ == Type::TIME) return out.AddTimeOfDay(value, per_second_);
    if (type_ == Type::TIMESTAMP) return out.AddTimestamp(value, per_second_);
    out.AddText(arrow::Decimal128(value).ToString(decimals_));
  }

  // Spark's timestamps.
  void Write(const parquet::Int96& value, CellWriter& out) const {
    out.AddTimestamp(parquet::Int96GetMicroSeconds(value), 1'000'000);
  }

  void Write(const parquet::ByteArray& value, CellWriter& out) const {
    const std::string_view bytes(reinterpret_cast<const char*>(value.ptr), value.len);
    if (type_ == Type::UUID) return out.AddUuid(bytes);
    if (type_ == Type::FLOAT16) return out.AddHalf(LoadAt<uint16_t>(value.ptr));
    if (type_ != Type::DECIMAL) return out.AddBytes(bytes);
    PARQUET_ASSIGN_OR_THROW(const arrow::Decimal256 decimal,
                            arrow::Decimal256::FromBigEndian(value.ptr, value.len));
    out.AddText(decimal.ToString(decimals_));
  }

  void Write(const parquet::FixedLenByteArray& value, CellWriter& out) const {
    Write(parquet::ByteArray(fixed_bytes_, value.ptr), out);
  }

 private:
  using Type = parquet::LogicalType::Type;

  static int64_t TicksPerSecond(parquet::LogicalType::TimeUnit::unit unit) {
    if (unit == parquet::LogicalType::TimeUnit::MILLIS) return 1'000;
    return unit == parquet::LogicalType::TimeUnit::MICROS ? 1'000'000 : 1'000'000'000;
  }

  const Type::type type_;
  const int decimals_;
  const int fixed_bytes_;
  bool is_unsigned_ = false;
  int64_t per_second_ = 1;
};

template <typename PhysicalType>
class TypedParquetColumn final : public ParquetColumn {
 public:
  TypedParquetColumn(const ColumnarFile::Source& source, const parquet::ColumnChunkMetaData& chunk,
                     const parquet::ColumnDescriptor& column, int64_t first)
      : meaning_(column),
        present_level_(column.max_definition_level()),
        is_list_(column.max_repetition_level() > 0),
        rows_to_skip_(first) {
    int64_t start = chunk.data_page_offset();
    if (chunk.has_dictionary_page() && chunk.dictionary_page_offset() > 0)
      start = std::min(start, chunk.dictionary_page_offset());
    const auto stream = std::make_shared<ChunkStream>(source, start, chunk.total_compressed_size());
    std::unique_ptr<parquet::PageReader> pages = parquet::PageReader::Open(
        stream, chunk.num_values(), chunk.compression(), parquet::ReaderProperties(), column);
    // A page of lists does not say how many rows it has.
    if (!is_list_) {
      pages->set_data_page_filter([this, stream](const parquet::DataPageStats& page) {
        if (page.num_values > rows_to_skip_) return false;
        rows_to_skip_ -= page.num_values;
        stream->SkipNextRead();
        return true;
      });
    }
    reader_ =
        std::static_pointer_cast<Reader>(parquet::ColumnReader::Make(&column, std::move(pages)));
    if (!is_list_ && reader_->HasNext()) reader_->Skip(std::exchange(rows_to_skip_, 0));
    for (; is_list_ && rows_to_skip_ > 0; --rows_to_skip_) ReadRow([](const Value&) {});
  }

  void Read(size_t rows, CellColumn& out) override {
    constexpr bool kIsNumber = std::is_signed_v<Value> && !std::is_same_v<Value, float>;
    CellWriter cells(out, kIsNumber && meaning_.is_plain() && !is_list_);
    for (size_t row = 0; row < rows; ++row) {
      cells.BeginCell();
      if (is_list_) cells.BeginList();
      ReadRow([&](const Value& value) { meaning_.Write(value, cells); });
      cells.EndCell();
    }
  }

 private:
  using Reader = parquet::TypedColumnReader<PhysicalType>;
  using Value = typename PhysicalType::c_type;
  static constexpr int64_t kBatch = 512;

  template <typename Visit>
  void ReadRow(Visit visit) {
    if (!HasEntry()) throw parquet::ParquetException("a column has too few values");
    do {
      if (definitions_[entry_++] == present_level_) visit(values_[value_++]);
    } while (is_list_ && HasEntry() && repetitions_[entry_] > 0);
  }

  bool HasEntry() {
    if (entry_ < entries_) return true;
    int64_t values = 0;
    entries_ = reader_->ReadBatch(kBatch, definitions_.data(), repetitions_.data(), values_.data(),
                                  &values);
    if (values != std::count(&definitions_[0], &definitions_[0] + entries_, present_level_))
      throw parquet::ParquetException("a page has too few values");
    entry_ = value_ = 0;
    return entries_ > 0;
  }

  const ValueMeaning meaning_;
  const int16_t present_level_;
  const bool is_list_;
  int64_t rows_to_skip_;
  std::shared_ptr<Reader> reader_;

  // A batch of entries, each with two levels. Only those at `present_level_` have a value.
  std::array<int16_t, kBatch> definitions_{};
  std::array<int16_t, kBatch> repetitions_{};
  std::array<Value, kBatch> values_{};
  int64_t entries_ = 0;
  int64_t entry_ = 0;
  int64_t value_ = 0;
};

}  // namespace

std::unique_ptr<ParquetColumn> ParquetColumn::Open(const ColumnarFile::Source& source,
                                                   const parquet::RowGroupMetaData& group,
                                                   int column, int64_t first) {
  const parquet::ColumnDescriptor& descriptor = *group.schema()->Column(column);
  const auto open = [&]<typename Type>(Type /*tag*/) -> std::unique_ptr<ParquetColumn> {
    return std::make_unique<TypedParquetColumn<Type>>(source, *group.ColumnChunk(column),
                                                      descriptor, first);
  };
  switch (descriptor.physical_type()) {
    case parquet::Type::BOOLEAN:
      return open(parquet::BooleanType());
    case parquet::Type::INT32:
      return open(parquet::Int32Type());
    case parquet::Type::INT64:
      return open(parquet::Int64Type());
    case parquet::Type::INT96:
      return open(parquet::Int96Type());
    case parquet::Type::FLOAT:
      return open(parquet::FloatType());
    case parquet::Type::DOUBLE:
      return open(parquet::DoubleType());
    case parquet::Type::BYTE_ARRAY:
      return open(parquet::ByteArrayType());
    default:
      return open(parquet::FLBAType());
  }
}

}  // namespace kvtrain
