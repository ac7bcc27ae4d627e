#include "kvstore/checkpoint/chain.h"

#include <algorithm>
#include <cmath>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"

namespace kvtrain::checkpoint {
namespace {

namespace fs = std::filesystem;

// A base lies beside its delta. If that was named through a symbolic link, it may lie beside
// either the link or its target.
fs::path PathOfBase(const fs::path& checkpoint, const std::string& name) {
  fs::path beside = blob::Absolute(checkpoint).parent_path() / name;
  if (blob::IsRemote(checkpoint)) return beside;
  std::error_code ignored;
  fs::path beside_target = fs::canonical(checkpoint, ignored).parent_path() / name;
  const bool differs = !fs::equivalent(beside, beside_target, ignored);
  return differs && fs::exists(beside_target, ignored) ? beside_target : beside;
}

absl::StatusOr<Chain::Link> ReadBase(const Chain::Link& delta) {
  const Manifest::Base& base = delta.manifest.base;
  Chain::Link link{PathOfBase(delta.path, base.name)};
  const auto broken = [&](const char* cause) {
    return absl::DataLossError(absl::StrCat(
        delta.path.string(), " holds only what has changed since ", link.path.string(), ", which ",
        cause, "; `kvtrain checkpoint copy` makes a checkpoint that can be moved alone"));
  };
  KVTRAIN_ASSIGN(const bool exists, blob::Exists(link.path / kManifestName));
  if (!exists) return broken("is missing");
  KVTRAIN_ASSIGN(link.manifest, Manifest::Read(link.path, Manifest::Keys::kSkip));
  if (link.manifest.checksum != base.checksum ||
      link.manifest.partitions.size() != delta.manifest.partitions.size()) {
    return broken("is now another checkpoint");
  }
  return link;
}

bool RowsAreWorthADelta(const Manifest& manifest, const ChainLimits& limits) {
  double rows = 0;
  double all = 0;
  for (const auto& [name, key] : manifest.keys) {
    const auto layout = key.spec.layout();
    double bytes = sizeof(float);
    for (int i = layout == proto::KeySpec::ROW_SPARSE ? 1 : 0; i < key.spec.shape_size(); ++i) {
      bytes *= static_cast<double>(key.spec.shape(i));
    }
    if (layout != proto::KeySpec::DENSE) {
      bytes *= static_cast<double>(key.rows);
      rows += bytes;
    }
    all += bytes;
  }
  return rows >= static_cast<double>(limits.min_row_bytes) && rows >= limits.min_row_share * all;
}

// Every save looks at each link, so a chain's cost grows with the square of its length. That cost
// and the whole save's are in balance at this length. In a bucket, a look takes several requests.
size_t MaxLinks(const Chain::Link& whole, const ChainLimits& limits) {
  constexpr double kBytesWrittenPerLook = 64 << 10;
  if (blob::IsRemote(whole.path)) return limits.links;
  const auto balanced = static_cast<size_t>(
      std::sqrt(static_cast<double>(whole.manifest.Bytes()) / kBytesWrittenPerLook));
  return std::max(limits.links,
                  std::min(balanced, limits.files / whole.manifest.partitions.size()));
}

bool HasItsFiles(const Chain::Link& link) {
  const absl::StatusOr<std::vector<blob::Entry>> entries = blob::List(link.path);
  return entries.ok() && std::ranges::all_of(link.manifest.partitions, [&](const PartFile& part) {
           const auto found = std::ranges::lower_bound(*entries, part.name, {}, &blob::Entry::name);
           return found != entries->end() && found->name == part.name && found->bytes == part.bytes;
         });
}

}  // namespace

// The walk ends, since a manifest's checksum covers that of its base.
absl::StatusOr<std::shared_ptr<const Chain>> Chain::Open(const fs::path& checkpoint) {
  const auto chain = std::make_shared<Chain>();
  KVTRAIN_ASSIGN(Manifest manifest, Manifest::Read(checkpoint));
  chain->links_.push_back({checkpoint, std::move(manifest)});
  while (chain->links_.back().manifest.has_base()) {
    KVTRAIN_ASSIGN(Link base, ReadBase(chain->links_.back()));
    chain->links_.push_back(std::move(base));
  }
  return std::shared_ptr<const Chain>(chain);
}

size_t Chain::DepthOf(uint32_t partition) const {
  size_t depth = 1;
  while (depth < links_.size() && links_[depth - 1].manifest.partitions[partition].is_delta) {
    ++depth;
  }
  return depth;
}

absl::Status Chain::Verify(uint32_t partition) const {
  for (size_t age = 0; age < DepthOf(partition); ++age) {
    KVTRAIN_TRY(VerifyPart(links_[age].path, links_[age].manifest.partitions[partition]));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const TensorIndex>> Chain::IndexOf(size_t age, uint32_t partition,
                                                                  const blob::Reader& file) const {
  std::unique_lock lock(mutex_);
  const auto found = indexes_.find({age, partition});
  if (found != indexes_.end()) return found->second;
  lock.unlock();
  KVTRAIN_ASSIGN(TensorIndex index, TensorIndex::Read(file));
  lock.lock();
  return indexes_[{age, partition}] = std::make_shared<const TensorIndex>(std::move(index));
}

std::optional<Manifest> ReadAsBase(const fs::path& checkpoint, const ChainLimits& limits) {
  const absl::StatusOr<std::shared_ptr<const Chain>> chain = Chain::Open(checkpoint);
  if (!chain.ok() || !RowsAreWorthADelta((*chain)->manifest(), limits)) return std::nullopt;
  const std::vector<Chain::Link>& links = (*chain)->links();
  double added = 0;
  for (size_t age = 0; age + 1 < links.size(); ++age) {
    added += static_cast<double>(links[age].manifest.Bytes());
  }
  if (links.size() >= MaxLinks(links.back(), limits) ||
      added >= limits.growth * static_cast<double>(links.back().manifest.Bytes()) ||
      !std::ranges::all_of(links, HasItsFiles)) {
    return std::nullopt;
  }
  return (*chain)->manifest();
}

}  // namespace kvtrain::checkpoint
