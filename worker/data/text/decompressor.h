#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace kvtrain {

enum class Packing : uint8_t { kPlain, kGzip, kZstd };

// By the first bytes of a file.
Packing PackingOf(std::span<const unsigned char> opening);

// What inflate needs to start between two deflate blocks of a gzip member.
struct DeflateState {
  // The last byte before that place, of which the highest `bits` belong to the next block.
  unsigned char byte = 0;
  int bits = 0;
  std::string window;
};

// Decompresses gzip members or zstd frames, of which a file may have several in a row.
class Decompressor {
 public:
  struct Step {
    size_t consumed = 0;
    size_t produced = 0;
    bool at_end = false;
    // Whether a decompressor that is made from state() can go on from here.
    bool can_restart = false;
  };

  // Without a `state`, it starts at a member or a frame.
  static std::unique_ptr<Decompressor> Create(Packing packing, const DeflateState* state);

  virtual ~Decompressor() = default;
  // An empty `in` stands for the end of the file.
  virtual absl::StatusOr<Step> Run(std::span<const unsigned char> in,
                                   std::span<unsigned char> out) = 0;
  virtual std::shared_ptr<const DeflateState> state() { return nullptr; }
};

}  // namespace kvtrain
