#include "tools/serve/input_tensor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/half.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "tools/serve/request_limits.h"

namespace kvtrain::serve {
namespace {

template <typename Stored, typename Value>
Cell LoadCell(const char* bytes) {
  return static_cast<Value>(LoadAt<Stored>(bytes));
}

template <typename Stored>
Cell LoadHalfCell(const char* bytes) {
  return ToFloat(LoadAt<Stored>(bytes));
}

struct Datatype {
  std::string_view name;
  // Of a value in binary. 0 for BYTES, whose values each follow their length.
  size_t bytes;
  Cell (*load)(const char* bytes);
};

constexpr std::array<Datatype, 14> kDatatypes = {{
    {"BYTES", 0, nullptr},
    {"FP64", 8, LoadCell<double, double>},
    {"FP32", 4, LoadCell<float, float>},
    {"FP16", 2, LoadHalfCell<Float16>},
    {"BF16", 2, LoadHalfCell<BFloat16>},
    {"INT64", 8, LoadCell<int64_t, int64_t>},
    {"INT32", 4, LoadCell<int32_t, int64_t>},
    {"INT16", 2, LoadCell<int16_t, int64_t>},
    {"INT8", 1, LoadCell<int8_t, int64_t>},
    {"UINT64", 8, LoadCell<uint64_t, uint64_t>},
    {"UINT32", 4, LoadCell<uint32_t, uint64_t>},
    {"UINT16", 2, LoadCell<uint16_t, uint64_t>},
    {"UINT8", 1, LoadCell<uint8_t, uint64_t>},
    {"BOOL", 1, LoadCell<uint8_t, bool>},
}};

absl::Status AppendBinaryTexts(absl::string_view bytes, size_t count, std::vector<Cell>& cells) {
  constexpr size_t kLengthBytes = sizeof(uint32_t);
  while (!bytes.empty()) {
    if (cells.size() == count) return Invalid("it has more values than its shape's ", count);
    if (bytes.size() < kLengthBytes || LoadAt<uint32_t>(bytes.data()) > bytes.size() - kLengthBytes)
      return Invalid("value ", cells.size(), " is cut off");
    const std::string_view text(bytes.data() + kLengthBytes, LoadAt<uint32_t>(bytes.data()));
    if (!simdjson::validate_utf8(text)) return Invalid("value ", cells.size(), " is not UTF-8");
    cells.emplace_back(text);
    bytes.remove_prefix(kLengthBytes + text.size());
  }
  return absl::OkStatus();
}

// A client widens the float 0.1 to 0.10000000149011612 as it writes JSON.
void NarrowWidenedFloats(std::vector<Cell>& cells) {
  for (Cell& cell : cells) {
    const double* const wide = std::get_if<double>(&cell);
    if (wide == nullptr || std::abs(*wide) > std::numeric_limits<float>::max()) continue;
    if (const auto narrow = static_cast<float>(*wide); narrow == *wide) cell = narrow;
  }
}

}  // namespace

absl::StatusOr<InputTensor> InputTensor::Read(JsonObject input, absl::string_view& binary) {
  InputTensor tensor;
  KVTRAIN_ASSIGN(tensor.datatype_, StringMember(input, "datatype"));
  KVTRAIN_ASSIGN(const JsonArray shape, ArrayMember(input, "shape"));
  KVTRAIN_TRY(tensor.ReadShape(shape));
  JsonValue size;
  if (input["parameters"]["binary_data_size"].get(size) != simdjson::SUCCESS) {
    KVTRAIN_ASSIGN(tensor.data_, ArrayMember(input, "data"));
    return tensor;
  }
  if (!size.is_uint64() || size.get_uint64().value_unsafe() > binary.size())
    return Invalid("'binary_data_size' is beyond the ", binary.size(), " bytes that are left");
  tensor.bytes_ = binary.substr(0, size.get_uint64().value_unsafe());
  binary.remove_prefix(tensor.bytes_.size());
  return tensor;
}

absl::Status InputTensor::ReadShape(JsonArray shape) {
  size_t* product = &rows_;
  for (const JsonValue size : shape) {
    if (!size.is_uint64()) return Invalid("'shape' must hold whole numbers from 0 up");
    *product *= std::min<uint64_t>(size.get_uint64().value_unsafe(), kMaxBodyBytes + 1);
    if (*product > kMaxBodyBytes) return Invalid("'shape' has more values than a body can hold");
    product = &row_size_;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Cell>> InputTensor::Values() const {
  const auto* const type = std::ranges::find(kDatatypes, datatype_, &Datatype::name);
  if (type == kDatatypes.end()) return Invalid("'datatype' cannot be ", Quoted(datatype_));
  const size_t count = rows_ * row_size_;
  std::vector<Cell> cells;
  if (data_) {
    if (!AppendFlattened(*data_, cells)) return Invalid("'data' holds an object");
    if (datatype_ == "FP32") NarrowWidenedFloats(cells);
  } else if (type->bytes == 0) {
    KVTRAIN_TRY(AppendBinaryTexts(bytes_, count, cells));
  } else if (bytes_.size() != count * type->bytes) {
    return Invalid("'binary_data_size' is ", bytes_.size(), ", but its shape takes ",
                   count * type->bytes);
  } else {
    cells.reserve(count);
    for (size_t i = 0; i < count; ++i) cells.push_back(type->load(&bytes_[i * type->bytes]));
  }
  if (cells.size() == count) return cells;
  return Invalid("it has ", cells.size(), " values, but its shape has ", count);
}

}  // namespace kvtrain::serve
