#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/format/byte_sink.h"

namespace kvtrain {

struct SafeTensor {
  std::string name;
  // The type as the format spells it: "F32", "I64", and so on.
  std::string dtype;
  std::vector<uint64_t> shape;
  std::span<const std::byte> bytes;
};

struct TensorExtent {
  std::string name;
  std::string dtype;
  std::vector<uint64_t> shape;
  uint64_t bytes;
};

// The size of one value of a safetensors type.
size_t BytesPerValue(const std::string& dtype);

// Everything that comes before the values, which follow in the order of `tensors`.
std::string SafetensorsHeader(std::span<const TensorExtent> tensors,
                              const std::map<std::string, std::string>& metadata);

// Writes a safetensors file. The values are produced while it is written, so that none is held
// twice. Names must be UTF-8, and the memory that tensors refer to must last until the file is
// written. The same tensors and metadata give the same bytes.
class SafetensorsWriter {
 public:
  // Appends exactly the tensor's bytes, or returns an error.
  using Producer = std::function<absl::Status(ByteSink&)>;
  using Observer = std::function<void(std::string_view piece)>;

  void Add(std::string name, std::string dtype, std::vector<uint64_t> shape, Producer producer);
  void AddVector(std::string name, std::string dtype, std::span<const std::byte> bytes);
  // Unlike the other tensors, counters are copied.
  void AddCounters(std::string name, std::vector<uint64_t> counters);

  // Builds the header, after which nothing may be added, and returns the size of the file.
  absl::StatusOr<uint64_t> Seal(const std::map<std::string, std::string>& metadata = {});
  // Writes the sealed file, and passes each piece to `observe`. Afterwards `path`, which may be
  // remote, has either the whole new file, durably, or what it had before.
  absl::Status WriteFile(const std::filesystem::path& path,
                         const Observer& observe = nullptr) const;

 private:
  struct Entry {
    std::string name;
    std::string dtype;
    std::vector<uint64_t> shape;
    Producer producer;
    uint64_t bytes = 0;
  };

  std::vector<Entry> entries_;
  std::string header_;
  uint64_t file_bytes_ = 0;
};

}  // namespace kvtrain
