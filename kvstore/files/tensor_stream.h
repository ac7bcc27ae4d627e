#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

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
// Names must be UTF-8, and what the tensors refer to must last until WriteTo.
class TensorStream {
 public:
  // Appends exactly the tensor's bytes.
  using Producer = std::function<void(ByteSink&)>;

  // `dtype` ends in its number of bits, as "BF16" and "I64" do.
  void Add(std::string name, std::string dtype, std::vector<uint64_t> shape, Producer producer);
  void AddVector(std::string name, std::string dtype, std::span<const std::byte> bytes);
  // These are copied.
  void AddCounters(std::string name, std::vector<uint64_t> counters);

  // Ends the adding. Returns the size of the file.
  uint64_t Seal(const std::map<std::string, std::string>& metadata = {});
  void WriteTo(ByteSink& sink) const;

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
