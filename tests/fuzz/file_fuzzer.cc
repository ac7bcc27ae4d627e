// The input is read as a table, in a format that it must show itself, as LibSVM, as IDX images and
// as IDX labels. Each must give an error or a consistent data set. It is also read as a
// cell, as a checkpoint's manifest, and as a partition's file, which must give an error or rows in
// order.
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "kvstore/format/manifest.h"
#include "kvstore/format/merged_rows.h"
#include "worker/data/formats/idx.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/load/load.h"
#include "worker/data/text/lists.h"
#include "worker/data/text/spell.h"

namespace kvtrain {
namespace {

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes) : fd_(memfd_create("input", 0)) {
    if (write(fd_, bytes.data(), bytes.size()) != std::ssize(bytes)) std::abort();
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(fd_); }

  std::string path() const { return "/proc/self/fd/" + std::to_string(fd_); }

 private:
  int fd_;
};

template <typename Read>
void CheckReader(Read read) {
  Labels classes = *Labels::Create("");
  Dataset data;
  const absl::Status status = read(classes, data);
  if (!status.ok()) {
    if (!absl::IsInvalidArgument(status)) std::abort();
    return;
  }
  classes.Freeze(data.labels);
  const bool fits = data.is_sparse() ? data.offsets.size() == data.size() + 1 &&
                                           data.offsets.back() == data.ids.size() &&
                                           data.values.size() == data.ids.size()
                                     : data.pixels.size() == data.size() * data.width;
  if (!fits) std::abort();
}

// What passes the first reading must be read again whole, by blocks.
void CheckLoad(DataOptions options) {
  options.max_buffer_records = 1;
  options.index_limits = {1, 3};
  const absl::StatusOr<Data> data = LoadData(options);
  if (!data.ok()) {
    if (!absl::IsInvalidArgument(data.status())) std::abort();
    return;
  }
  const std::shared_ptr<const Source> source = data->TrainingSource();
  const std::unique_ptr<Batches> batches = source->Shuffled({.batch_size = source->size()}, 0, 0);
  const absl::StatusOr<Batch> all = batches->Next();
  if (!all.ok() || all->examples.size() != source->size()) std::abort();
}

// Where bad lines are skipped, as on standard input, no line may end the reading.
void CheckSkippingBadLines(const std::string& path) {
  const Layout layout{
      .path = path, .names = {"x", "y"}, .on_bad_line = [](size_t, const absl::Status&) {}};
  const std::unique_ptr<RowReader> rows = RowReader::Open(layout).value();
  for (absl::StatusOr<bool> found = true; *found;) {
    found = rows->Next();
    if (!found.ok() || (*found && (rows->cells().size() < 2 || rows->lines_of_record() != 1)))
      std::abort();
  }
}

// A list's items survive being spelled as Parquet's are.
void CheckCells(std::string_view input) {
  const absl::string_view cell(input.data(), input.size());
  if (const std::optional<double> time = ReadTime(cell, DateOrder::kDayFirst);
      time && !std::isfinite(*time))
    std::abort();
  std::vector<std::string> items;
  std::string spelled = "[";
  ForEachListItem(
      cell, [&](absl::string_view item) { SpellListItem(items.emplace_back(item), spelled); });
  size_t next = 0;
  ForEachListItem(spelled + "]", [&](absl::string_view item) {
    if (item != items.at(next++)) std::abort();
  });
  if (next != items.size()) std::abort();
}

// The checksum is made to fit, so that the rest is parsed.
void CheckManifest(std::string_view input) {
  using checkpoint::Manifest;
  const std::string text = std::string(input) + checkpoint::ChecksumOf(input) + "\"\n}\n";
  Manifest::Parse(text, Manifest::Keys::kSkip).IgnoreError();
  const absl::StatusOr<Manifest> manifest = Manifest::Parse(text);
  if (manifest.ok() && !Manifest::Parse(manifest->ToText()).ok()) std::abort();
}

// The file stands for a delta and for its base, which may be of version 1.
void CheckPartitionFile(const std::string& path) {
  const auto file = *blob::OpenReader(path);
  const absl::StatusOr<TensorIndex> index = TensorIndex::Read(*file);
  if (!index.ok()) return;
  proto::KeySpec spec;
  spec.set_layout(proto::KeySpec::TABLE);
  spec.add_shape(2);
  const auto shard = SavedShard::Read(*file, *index, *KeyLayout::Create("t", spec, 1), 0);
  if (!shard.ok()) return;
  const auto rows = MergeRuns(
      {{path, file, shard->rows, 0}, {path, file, shard->rows, 1, /*is_sorted=*/false}}, 12);
  const auto cursor = rows->Open(RowSource::Columns::kAll);
  std::optional<int64_t> last;
  for (RowBatch batch; cursor->Next(batch).ok() && batch.size() > 0;) {
    if (batch.rows.size() != batch.size() * batch.row_bytes) std::abort();
    for (const int64_t id : batch.ids) {
      if (last >= id) std::abort();
      last = id;
    }
  }
}

void Fuzz(std::string_view input) {
  using namespace std::string_view_literals;
  const MemoryFile file(input);
  CheckManifest(input);
  CheckPartitionFile(file.path());
  const MemoryFile images("\0\0\x08\x02\0\0\0\x02\0\0\0\x02wxyz"sv);
  const MemoryFile labels("\0\0\x08\x01\0\0\0\x02\x01\x02"sv);
  CheckLoad({.train = file.path(),
             .valid = file.path(),
             .format = "csv",
             .task = input.size() % 3 == 0 ? "regress" : "classify",
             .label = "y",
             .columns = input.size() % 2 == 0 ? "" : "x,y"});
  CheckLoad({.train = file.path()});
  CheckCells(input);
  const auto* const bytes = reinterpret_cast<const unsigned char*>(input.data());
  if (PackingOf({bytes, input.size()}) == Packing::kPlain) CheckSkippingBadLines(file.path());
  if (input.starts_with("\xff\xfe"))
    CheckLoad({.train = file.path(), .encoding = "utf-16", .label = "y"});
  CheckReader([&](Labels& c, Dataset& d) { return ReadLibSvm(file.path(), c, d); });
  CheckReader([&](Labels& c, Dataset& d) { return ReadIdx(file.path(), labels.path(), c, d); });
  CheckReader([&](Labels& c, Dataset& d) { return ReadIdx(images.path(), file.path(), c, d); });
}

}  // namespace
}  // namespace kvtrain

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kvtrain::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
