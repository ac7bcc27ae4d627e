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

#include "absl/status/status.h"

namespace kvtrain {

class ByteSink {
 public:
  virtual ~ByteSink() = default;
  virtual void Append(std::span<const std::byte> bytes) = 0;

  template <typename T>
  void AppendValue(const T& value) {
    Append(std::as_bytes(std::span(&value, 1)));
  }
};

// A safetensors file whose values are produced while it is written, so that none is held twice.
// Names must be UTF-8, and what the tensors refer to must last until it is written.
class TensorStream {
 public:
  // Appends exactly the tensor's bytes.
  using Producer = std::function<void(ByteSink&)>;
  using Observer = std::function<void(std::string_view piece)>;

  void Add(std::string name, std::string dtype, std::vector<uint64_t> shape, Producer producer);
  void AddVector(std::string name, std::string dtype, std::span<const std::byte> bytes);
  // These are copied.
  void AddCounters(std::string name, std::vector<uint64_t> counters);

  // Ends the adding. Returns the size of the file. If the metadata is a model's, it gets checksums,
  // for which the values are produced a first time here, and shown to `observe`.
  uint64_t Seal(std::map<std::string, std::string> metadata = {},
                const Observer& observe = nullptr);
  void WriteTo(ByteSink& sink) const;
  // Writes and syncs it, and shows `observe` its bytes on their way.
  absl::Status WriteFile(const std::filesystem::path& path,
                         const Observer& observe = nullptr) const;
  // The same, so that `path` has either the whole file or what it had before.
  absl::Status ReplaceFile(const std::filesystem::path& path,
                           const Observer& observe = nullptr) const;

 private:
  struct Entry {
    std::string name;
    std::string dtype;
    std::vector<uint64_t> shape;
    Producer producer;
  };

  std::vector<Entry> entries_;
  std::string header_;
};

}  // namespace kvtrain
