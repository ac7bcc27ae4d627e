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

  void Add(std::string name, std::string dtype, std::vector<uint64_t> shape, Producer producer);
  void AddVector(std::string name, std::string dtype, std::span<const std::byte> bytes);
  // These are copied.
  void AddCounters(std::string name, std::vector<uint64_t> counters);

  // Ends the adding. Returns the size of the file.
  uint64_t Seal(const std::map<std::string, std::string>& metadata = {});
  void WriteTo(ByteSink& sink) const;
  // Writes and syncs it, and shows `observe` its bytes on their way.
  absl::Status WriteFile(const std::filesystem::path& path,
                         const std::function<void(std::string_view)>& observe = nullptr) const;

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
