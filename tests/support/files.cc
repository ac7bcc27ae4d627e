#include "tests/support/files.h"

#include <zlib.h>
#include <zstd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "kernels/random.h"

namespace kvtrain {

Scratchpad::Scratchpad() {
  std::string name = std::filesystem::temp_directory_path() / "kvtrain-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) std::abort();
  folder_ = name;
}

Scratchpad::~Scratchpad() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Scratchpad::Write(const std::string& name, const std::string& bytes) const {
  std::filesystem::create_directories((folder_ / name).parent_path());
  std::ofstream(folder_ / name, std::ios::binary) << bytes;
  return Path(name);
}

std::string ReadFile(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

std::string Gzip(const std::string& bytes) {
  const Scratchpad pad;
  gzFile file = gzopen(pad.Path("data.gz").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return ReadFile(pad.Path("data.gz"));
}

std::string Zstd(const std::string& bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
  return packed;
}

std::string IdxFile(const std::vector<uint32_t>& shape, const std::string& bytes) {
  std::string file = {0, 0, 8, static_cast<char>(shape.size())};
  for (const uint32_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) file += static_cast<char>(size >> shift);
  }
  return file + bytes;
}

std::string WriteImages(const Scratchpad& pad, const std::string& name, uint32_t count,
                        uint64_t seed) {
  Random random(seed);
  std::string pixels;
  std::string labels;
  for (uint32_t image = 0; image < count; ++image) {
    const uint64_t label = random.Below(4);
    labels += static_cast<char>(label);
    for (uint64_t i = 0; i < 64; ++i) {
      pixels += static_cast<char>(random.Below(128) + (i / 16 == label ? 100 : 0));
    }
  }
  pad.Write(name + "-labels-idx1-ubyte", IdxFile({count}, labels));
  return pad.Write(name + "-images-idx3-ubyte", IdxFile({count, 8, 8}, pixels));
}

std::string SparseExamples(size_t count, size_t classes, uint64_t seed) {
  Random random(seed);
  std::string text;
  for (size_t example = 0; example < count; ++example) {
    const uint64_t label = random.Below(classes);
    absl::StrAppend(&text, label);
    for (uint64_t field = 0; field < 5; ++field) {
      const uint64_t value = field < 2 ? label * 4 + random.Below(4) : random.Below(20);
      absl::StrAppend(&text, " ", Scramble(field * 1000 + value), ":1");
    }
    text += "\n";
  }
  return text;
}

}  // namespace kvtrain
