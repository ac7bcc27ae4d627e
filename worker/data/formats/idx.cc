#include "worker/data/formats/idx.h"

#include <arpa/inet.h>

#include <algorithm>
#include <vector>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "worker/data/text/input_file.h"

namespace kvtrain {
namespace {

constexpr uint8_t kUnsignedByte = 0x08;
constexpr size_t kMaxItemBytes = 1 << 22;

struct IdxShape {
  size_t items = 0;
  size_t item_bytes = 1;
  Shape image;
};

// Memory grows only as bytes arrive, so a header cannot claim more than the file has.
absl::Status AppendBytes(InputFile& file, size_t count, const char* what, std::vector<uint8_t>& out,
                         const OnProgress& on_progress = {}) {
  constexpr size_t kStepBytes = 1 << 20;
  for (size_t done = 0; done < count;) {
    const size_t start = out.size();
    const size_t wanted = std::min(count - done, kStepBytes);
    out.resize(start + wanted);
    KVTRAIN_ASSIGN(const size_t read, file.Read(&out[start], static_cast<unsigned>(wanted)));
    out.resize(start + read);
    if (read == 0) {
      return Invalid("the file is cut off: it has ", done, " of ", count, " bytes of ", what);
    }
    done += read;
    if (on_progress) on_progress();
  }
  return absl::OkStatus();
}

absl::StatusOr<IdxShape> AppendItems(const std::string& path, std::vector<uint8_t>& out,
                                     const OnProgress& on_progress = {}) {
  KVTRAIN_ASSIGN(InputFile file, InputFile::Open(path));
  std::vector<uint8_t> header;
  KVTRAIN_TRY(AppendBytes(file, 4, "header", header));
  const size_t dimensions = header[3];
  if (header[0] != 0 || header[1] != 0 || dimensions == 0)
    return Invalid("this is not an IDX file");
  if (header[2] != kUnsignedByte) {
    return Invalid("the IDX type is ", header[2], ", but only unsigned bytes (8) can be read");
  }
  KVTRAIN_TRY(AppendBytes(file, 4 * dimensions, "header", header));

  const auto size_of = [&](size_t axis) {
    return ntohl(LoadAt<uint32_t>(header.data(), 1 + axis));
  };
  IdxShape shape{size_of(0)};
  for (size_t i = 1; i < dimensions; ++i) {
    shape.item_bytes *= size_of(i);
    if (shape.item_bytes == 0 || shape.item_bytes > kMaxItemBytes) {
      return Invalid("an image must have from 1 to ", kMaxItemBytes, " values");
    }
  }
  shape.image = {shape.item_bytes};
  if (dimensions == 3) shape.image = {1, size_of(1), size_of(2)};
  if (dimensions == 4) shape.image = {size_of(3), size_of(1), size_of(2)};
  KVTRAIN_TRY(AppendBytes(file, shape.items * shape.item_bytes, "data", out, on_progress));
  // Reading to the end is also what checks a gzip file's checksum.
  KVTRAIN_ASSIGN(const size_t extra, file.Read(header.data(), 1));
  if (extra != 0) return Invalid("the file goes on after its ", shape.items, " items");
  return shape;
}

}  // namespace

absl::Status ReadIdx(const std::string& images_path, const std::string& labels_path,
                     Labels& classes, Dataset& data, const OnProgress& on_progress) {
  const absl::StatusOr<IdxShape> images = AppendItems(images_path, data.pixels, on_progress);
  KVTRAIN_TRY(Within(images_path, images.status()));
  std::vector<uint8_t> bytes;
  const absl::StatusOr<IdxShape> labels = AppendItems(labels_path, bytes);
  KVTRAIN_TRY(Within(labels_path, labels.status()));

  if (labels->item_bytes != 1) return Invalid(labels_path, ": it holds images, not labels");
  if (images->item_bytes == 1) return Invalid(images_path, ": it holds labels, not images");
  if (labels->items != images->items) {
    return Invalid(labels_path, ": it has ", labels->items, " labels for the ", images->items,
                   " images of ", images_path);
  }
  if (data.width != 0 && data.width != images->item_bytes) {
    return Invalid(images_path, ": its images have ", images->item_bytes,
                   " values, but those before it have ", data.width);
  }
  data.shape = data.width == 0 ? images->image : data.shape.CommonWith(images->image);
  data.width = images->item_bytes;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const absl::StatusOr<int32_t> number = classes.Number(absl::StrCat(bytes[i]));
    if (!number.ok()) return Within(absl::StrCat(labels_path, ": item ", i + 1), number.status());
    data.labels.push_back(*number);
  }
  return absl::OkStatus();
}

absl::StatusOr<Dataset> ReadIdxImages(const std::string& path) {
  Dataset data;
  const absl::StatusOr<IdxShape> images = AppendItems(path, data.pixels);
  KVTRAIN_TRY(Within(path, images.status()));
  data.labels.resize(images->items);
  data.width = images->item_bytes;
  data.shape = images->image;
  return data;
}

}  // namespace kvtrain
