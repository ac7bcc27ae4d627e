#include "worker/data/columnar/arrow_values.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <parquet/exception.h>

#include <array>

#include "kernels/portable.h"

namespace kvtrain {
namespace {

template <typename Type>
int64_t TicksPerSecondOf(const arrow::Array& array) {
  constexpr std::array<int64_t, 4> kByUnit = {1, 1'000, 1'000'000, 1'000'000'000};
  return kByUnit[static_cast<const Type&>(*array.type()).unit()];
}

class LeafWriter {
 public:
  explicit LeafWriter(CellWriter& out) : out_(out) {}

  void Write(const arrow::Array& array, int64_t row, std::span<const int> members) {
    using Type = arrow::Type;
    if (array.IsNull(row)) return;
    switch (array.type_id()) {
      case Type::STRUCT:
        return Write(*As<arrow::StructArray>(array).field(members.front()), row,
                     members.subspan(1));
      case Type::LIST:
      case Type::MAP:
        return WriteList(As<arrow::ListArray>(array), row, members);
      case Type::LARGE_LIST:
        return WriteList(As<arrow::LargeListArray>(array), row, members);
      case Type::FIXED_SIZE_LIST:
        return WriteList(As<arrow::FixedSizeListArray>(array), row, members);
      case Type::DICTIONARY: {
        const auto& coded = As<arrow::DictionaryArray>(array);
        return Write(*coded.dictionary(), coded.GetValueIndex(row), members);
      }
      case Type::EXTENSION: {
        const auto& extended = As<arrow::ExtensionArray>(array);
        if (extended.extension_type()->extension_name() != "arrow.uuid")
          return Write(*extended.storage(), row, members);
        return out_.AddUuid(As<arrow::FixedSizeBinaryArray>(*extended.storage()).GetView(row));
      }
      case Type::STRING:
      case Type::BINARY:
        return out_.AddBytes(As<arrow::BinaryArray>(array).GetView(row));
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY:
        return out_.AddBytes(As<arrow::LargeBinaryArray>(array).GetView(row));
      case Type::STRING_VIEW:
      case Type::BINARY_VIEW:
        return out_.AddBytes(As<arrow::BinaryViewArray>(array).GetView(row));
      case Type::FIXED_SIZE_BINARY:
        return out_.AddBytes(As<arrow::FixedSizeBinaryArray>(array).GetView(row));
      case Type::BOOL:
        return out_.AddBool(As<arrow::BooleanArray>(array).Value(row));
      case Type::DECIMAL32:
        return out_.AddText(As<arrow::Decimal32Array>(array).FormatValue(row));
      case Type::DECIMAL64:
        return out_.AddText(As<arrow::Decimal64Array>(array).FormatValue(row));
      case Type::DECIMAL128:
        return out_.AddText(As<arrow::Decimal128Array>(array).FormatValue(row));
      case Type::DECIMAL256:
        return out_.AddText(As<arrow::Decimal256Array>(array).FormatValue(row));
      default:
        return WritePrimitive(array, row);
    }
  }

 private:
  template <typename Array>
  static const Array& As(const arrow::Array& array) {
    return static_cast<const Array&>(array);
  }

  template <typename List>
  void WriteList(const List& list, int64_t row, std::span<const int> members) {
    out_.BeginList();
    for (int64_t i = 0; i < list.value_length(row); ++i)
      Write(*list.values(), list.value_offset(row) + i, members);
  }

  void WritePrimitive(const arrow::Array& array, int64_t row) {
    using Type = arrow::Type;
    const auto at = [&]<typename Value>(Value /*tag*/) {
      return LoadAt<Value>(array.data()->GetValues<Value>(1), row);
    };
    switch (array.type_id()) {
      case Type::INT8:
        return out_.Add(at(int8_t{}));
      case Type::INT16:
        return out_.Add(at(int16_t{}));
      case Type::INT32:
        return out_.Add(at(int32_t{}));
      case Type::INT64:
      case Type::DURATION:
        return out_.Add(at(int64_t{}));
      case Type::UINT8:
        return out_.Add(at(uint8_t{}));
      case Type::UINT16:
        return out_.Add(at(uint16_t{}));
      case Type::UINT32:
        return out_.Add(at(uint32_t{}));
      case Type::UINT64:
        return out_.Add(at(uint64_t{}));
      case Type::HALF_FLOAT:
        return out_.AddHalf(at(uint16_t{}));
      case Type::FLOAT:
        return out_.Add(at(float{}));
      case Type::DOUBLE:
        return out_.Add(at(double{}));
      case Type::DATE32:
        return out_.AddDate(at(int32_t{}));
      case Type::DATE64:
        return out_.AddTimestamp(at(int64_t{}), 1'000);
      case Type::TIMESTAMP:
        return out_.AddTimestamp(at(int64_t{}), TicksPerSecondOf<arrow::TimestampType>(array));
      case Type::TIME32:
        return out_.AddTimeOfDay(at(int32_t{}), TicksPerSecondOf<arrow::TimeType>(array));
      case Type::TIME64:
        return out_.AddTimeOfDay(at(int64_t{}), TicksPerSecondOf<arrow::TimeType>(array));
      default:
        throw parquet::ParquetException("kvtrain has no use for a column of ",
                                        array.type()->ToString(), "; name it in --ignore");
    }
  }

  CellWriter& out_;
};

}  // namespace

void WriteArrowValue(const arrow::Array& array, int64_t row, std::span<const int> members,
                     CellWriter& out) {
  LeafWriter(out).Write(array, row, members);
}

}  // namespace kvtrain
