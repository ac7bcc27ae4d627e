// Scratch folders, and generated data to put in them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace kvtrain {

// Removed with all that it holds.
class Scratchpad {
 public:
  Scratchpad();
  Scratchpad(const Scratchpad&) = delete;
  Scratchpad& operator=(const Scratchpad&) = delete;
  ~Scratchpad();

  std::string Path(const std::string& name) const { return folder_ / name; }
  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& bytes) const;

 private:
  std::filesystem::path folder_;
};

std::string ReadFile(const std::string& path);
std::string Gzip(const std::string& bytes);
std::string Zstd(const std::string& bytes);

// An IDX file of unsigned bytes.
std::string IdxFile(const std::vector<uint32_t>& shape, const std::string& bytes);

// Writes NAME-images-idx3-ubyte and its labels, and returns the first's path. Each of four classes
// is bright in its own quarter of an 8 by 8 image.
std::string WriteImages(const Scratchpad& pad, const std::string& name, uint32_t count,
                        uint64_t seed);

// LibSVM lines in which two features give the class away and three are noise.
std::string SparseExamples(size_t count, size_t classes, uint64_t seed);

}  // namespace kvtrain
