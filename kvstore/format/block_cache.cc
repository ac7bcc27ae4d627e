#include "kvstore/format/block_cache.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {

class BlockCache::CachedFile final : public blob::Reader {
 public:
  CachedFile(std::shared_ptr<BlockCache> cache, std::shared_ptr<const blob::Reader> file)
      : cache_(std::move(cache)), file_(std::move(file)) {}

  uint64_t size() const override { return file_->size(); }
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const override {
    return cache_->Read(file_, offset, out);
  }

 private:
  const std::shared_ptr<BlockCache> cache_;
  const std::shared_ptr<const blob::Reader> file_;
};

std::shared_ptr<const blob::Reader> BlockCache::Wrap(std::shared_ptr<const blob::Reader> file) {
  return std::make_shared<CachedFile>(shared_from_this(), std::move(file));
}

absl::Status BlockCache::Read(const std::shared_ptr<const blob::Reader>& file, uint64_t offset,
                              std::span<std::byte> out) {
  if (out.size() >= block_bytes_ || offset + out.size() > file->size()) {
    return file->ReadAt(offset, out);
  }
  const std::lock_guard lock(mutex_);
  while (!out.empty()) {
    const uint64_t start = offset - offset % block_bytes_;
    const auto found = std::ranges::find_if(
        held_, [&](const Block& block) { return block.file == file && block.offset == start; });
    if (found != held_.end()) {
      held_.splice(held_.begin(), held_, found);
    } else {
      if (held_.size() == blocks_) held_.pop_back();
      std::vector<std::byte> bytes(std::min<uint64_t>(block_bytes_, file->size() - start));
      KVTRAIN_TRY(file->ReadAt(start, bytes));
      held_.push_front({file, start, std::move(bytes)});
    }
    const auto rest = std::span(held_.front().bytes).subspan(offset - start);
    const size_t count = std::min(out.size(), rest.size());
    std::copy_n(rest.data(), count, out.data());
    out = out.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
