#include "worker/predict/checkpoint_mapper.h"

#include <atomic>
#include <future>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/chain.h"
#include "kvstore/checkpoint/worker_file.h"
#include "worker/predict/partition_file.h"

namespace kvtrain {
namespace {

using PartitionFiles = std::vector<std::shared_ptr<PartitionFile>>;

// An object store takes tens of milliseconds for each of a checkpoint's many small files.
constexpr size_t kParallelDownloads = 8;

// Takes what checkpoint::Export would from the extra: the metadata, and for a built-in model the
// tensors that live on workers. Returns the keys that are no part of the model.
absl::StatusOr<std::set<std::string>> AddModelOfExtra(const std::string& text,
                                                      MappedModel& model) try {
  auto extra = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!extra.is_object()) extra = nlohmann::json::object();
  model.metadata = extra.value("model_metadata", model.metadata);
  if (model.is_built_in()) {
    for (const auto& [name, entry] : extra["tensors"].items()) {
      const auto values =
          std::make_shared<const std::vector<float>>(entry.at("values").get<std::vector<float>>());
      model.dense[name] = {entry.at("shape"), {std::as_bytes(std::span(*values))}};
      model.owners.push_back(values);
    }
  }
  return extra.value("omitted_keys", std::set<std::string>());
} catch (const nlohmann::json::exception& error) {
  return Invalid("the extra's tensors or metadata are malformed: ", error.what());
}

// Those of the files and of their bases that are not open yet.
std::vector<PartitionFile*> Unopened(const PartitionFiles& files) {
  std::vector<PartitionFile*> unopened;
  for (const std::shared_ptr<PartitionFile>& newest : files) {
    for (PartitionFile* file = newest.get(); file != nullptr; file = file->base()) {
      if (!file->mapping()) unopened.push_back(file);
    }
  }
  return unopened;
}

absl::Status OpenAll(const std::vector<PartitionFile*>& files, size_t threads) {
  std::atomic<size_t> next = 0;
  const auto open_some = [&] {
    for (size_t i = next++; i < files.size(); i = next++) KVTRAIN_TRY(files[i]->Open());
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> helpers(threads - 1);
  for (auto& helper : helpers) helper = std::async(std::launch::async, open_some);
  absl::Status status = open_some();
  for (auto& helper : helpers) status.Update(helper.get());
  return status;
}

absl::StatusOr<MappedTable> TableInFiles(const KeyLayout& layout, const PartitionFiles& files,
                                         bool is_sorted) {
  MappedTable::Partitions partitions;
  for (const std::shared_ptr<PartitionFile>& file : files) {
    KVTRAIN_ASSIGN(partitions.emplace_back(), file->RowsOf(layout, is_sorted));
  }
  return MappedTable(layout.row_width(), std::move(partitions),
                     std::make_shared<const KeyLayout>(layout));
}

absl::StatusOr<MappedModel::Dense> DenseInFiles(const KeyLayout& layout,
                                                const PartitionFiles& files) {
  MappedModel::Dense dense;
  dense.shape.assign(layout.spec().shape().begin(), layout.spec().shape().end());
  for (uint64_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    KVTRAIN_ASSIGN(dense.chunks.emplace_back(),
                   files[layout.PartitionOfChunk(chunk)]->ValuesOf(layout, chunk));
  }
  return dense;
}

}  // namespace

// A checkpoint in a chain.
struct CheckpointMapper::Link {
  Link(const std::filesystem::path& path, const checkpoint::Manifest& manifest,
       std::shared_ptr<Link> older)
      : identity{path.filename(), manifest.checksum}, base(std::move(older)) {
    for (const checkpoint::PartFile& listed : manifest.partitions) {
      const bool has_base = listed.is_delta && base && files.size() < base->files.size();
      files.push_back(std::make_shared<PartitionFile>(
          path, listed, has_base ? base->files[files.size()] : nullptr));
    }
  }

  const checkpoint::Manifest::Base identity;
  const std::shared_ptr<Link> base;
  PartitionFiles files;
};

absl::StatusOr<MappedModel> CheckpointMapper::Map(const std::filesystem::path& checkpoint,
                                                  const checkpoint::Manifest& manifest) {
  MappedModel model;
  KVTRAIN_ASSIGN(const std::string extra, checkpoint::ExtraIn(checkpoint, manifest, 0));
  KVTRAIN_ASSIGN(const std::set<std::string> omitted, AddModelOfExtra(extra, model));
  KVTRAIN_ASSIGN(last_, LinkOf(checkpoint, manifest));
  const PartitionFiles& files = last_->files;
  const std::vector<PartitionFile*> fresh = Unopened(files);
  KVTRAIN_TRY(OpenAll(fresh, blob::IsRemote(checkpoint) ? kParallelDownloads : 1));
  const absl::Cleanup forget_headers = [&] {
    for (PartitionFile* file : fresh) file->ForgetHeader();
  };

  for (const auto& [name, key] : manifest.keys) {
    if (omitted.contains(name)) continue;
    KVTRAIN_ASSIGN(const KeyLayout layout, manifest.LayoutOf(name));
    if (layout.is_table()) {
      KVTRAIN_ASSIGN(MappedTable table, TableInFiles(layout, files, manifest.version >= 2));
      model.tables.emplace(checkpoint::PlainName(name), std::move(table));
    } else if (model.is_built_in() && layout.is_dense() && !layout.doubles()) {
      KVTRAIN_ASSIGN(model.dense[name], DenseInFiles(layout, files));
    }
  }
  for (const std::shared_ptr<PartitionFile>& file : files) model.owners.push_back(file->mapping());
  return model;
}

absl::StatusOr<std::shared_ptr<CheckpointMapper::Link>> CheckpointMapper::LinkOf(
    const std::filesystem::path& checkpoint, const checkpoint::Manifest& manifest) const {
  if (auto known = FindLink({checkpoint.filename(), manifest.checksum})) return known;
  std::shared_ptr<Link> base = FindLink(manifest.base);
  if (manifest.has_base() && !base) {
    KVTRAIN_ASSIGN(const auto chain, checkpoint::Chain::Open(checkpoint));
    if (chain->manifest().checksum != manifest.checksum)
      return absl::AbortedError("it was replaced while it was read");
    for (size_t age = chain->links().size() - 1; age > 0; --age) {
      const checkpoint::Chain::Link& link = chain->links()[age];
      const std::shared_ptr<Link> known = FindLink({link.path.filename(), link.manifest.checksum});
      base = known ? known : std::make_shared<Link>(link.path, link.manifest, base);
    }
  }
  return std::make_shared<Link>(checkpoint, manifest, base);
}

std::shared_ptr<CheckpointMapper::Link> CheckpointMapper::FindLink(
    const checkpoint::Manifest::Base& identity) const {
  for (std::shared_ptr<Link> link = last_; link; link = link->base) {
    if (link->identity.checksum == identity.checksum && link->identity.name == identity.name)
      return link;
  }
  return nullptr;
}

}  // namespace kvtrain
