#include "server/storage/memory/slab_image.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/rows.h"

namespace kvtrain {

class SlabImage::Cursor final : public RowCursor {
 public:
  Cursor(SlabImage& image, Columns columns) : image_(image), columns_(columns) {}

  absl::Status Next(RowBatch& batch) override {
    image_.Read(next_, columns_, batch);
    next_ += batch.size();
    return absl::OkStatus();
  }

 private:
  SlabImage& image_;
  const Columns columns_;
  size_t next_ = 0;
};

SlabImage::SlabImage(std::shared_ptr<SharedSlab> shared, SlotSet slots, uint64_t count,
                     std::vector<int64_t> dropped, std::unique_ptr<ImageMemory::Charge> charge)
    : shared_(std::move(shared)),
      count_(count),
      row_bytes_(shared_->slab.row_bytes()),
      dropped_(std::move(dropped)),
      charge_(std::move(charge)),
      unchanged_(std::move(slots)),
      preserved_(row_bytes_ + sizeof(uint64_t)) {
  const std::lock_guard lock(shared_->mutex);
  shared_->images.push_back(this);
}

SlabImage::~SlabImage() {
  const std::lock_guard lock(shared_->mutex);
  std::erase(shared_->images, this);
}

void SlabImage::Preserve(uint32_t slot, uint64_t id) {
  if (!unchanged_.Remove(slot)) return;
  std::byte* const copy = preserved_.At(preserved_.Add(id));
  std::copy_n(shared_->slab.At(slot), row_bytes_, copy);
  if (shared_->has_recency) StoreAt(copy + row_bytes_, 0, shared_->recency.StepOf(slot));
}

void SlabImage::ChargePreserved() {
  const size_t rows = preserved_.size() - std::exchange(charged_rows_, preserved_.size());
  if (charge_) charge_->Add(rows * (preserved_.row_bytes() + RowIndex::kEntryBytes));
}

void SlabImage::List() {
  if (places_.size() == count_) return;
  places_.reserve(count_);
  const auto add = [this](uint64_t id, uint32_t slot) {
    places_.push_back({static_cast<int64_t>(id), slot});
  };
  // A page at a time, so that training never waits long for the mutex.
  for (size_t page = 0;; ++page) {
    const std::lock_guard lock(shared_->mutex);
    const RowIndex& index = shared_->slab.index();
    if (page == index.pages()) {
      preserved_.index().ForEach([&](uint64_t id, uint32_t) { add(id, RowIndex::kAbsent); });
      break;
    }
    index.ForEachIn(page, [&](uint64_t id, uint32_t slot) {
      if (unchanged_.Has(slot)) add(id, slot);
    });
  }
  std::ranges::sort(places_, {}, &Place::id);
  const auto same_id = [](const Place& a, const Place& b) { return a.id == b.id; };
  places_.erase(std::unique(places_.begin(), places_.end(), same_id), places_.end());
}

void SlabImage::Read(size_t first, Columns columns, RowBatch& batch) {
  List();
  const size_t most = std::max<size_t>(1, kRowBatchBytes / (row_bytes_ + sizeof(uint64_t)));
  const std::span<const Place> places =
      std::span(places_).subspan(first, std::min(most, places_.size() - first));
  const bool with_rows = columns == Columns::kAll;
  batch.row_bytes = row_bytes_;
  batch.ids.resize(places.size());
  batch.touched.resize(shared_->has_recency ? places.size() : 0);
  batch.rows.resize(with_rows ? places.size() * row_bytes_ : 0);
  std::ranges::transform(places, batch.ids.begin(), &Place::id);
  if (!with_rows && !shared_->has_recency) return;

  const std::lock_guard lock(shared_->mutex);
  const RowSlab& slab = shared_->slab;
  for (size_t i = 0; i < places.size(); ++i) {
    if (const size_t next = i + cpu::kRowsAhead;
        with_rows && next < places.size() && unchanged_.Has(places[next].slot)) {
      cpu::PrefetchRow(slab.At(places[next].slot), row_bytes_);
    }
    const auto [id, slot] = places[i];
    const bool unchanged = unchanged_.Has(slot);
    const std::byte* const row = unchanged ? slab.At(slot) : preserved_.At(preserved_.Find(id));
    if (with_rows) cpu::CopyRow(row, row_bytes_, &batch.rows[i * row_bytes_]);
    if (!shared_->has_recency) continue;
    batch.touched[i] =
        unchanged ? shared_->recency.StepOf(slot) : LoadAt<uint64_t>(row + row_bytes_);
  }
}

std::unique_ptr<RowCursor> SlabImage::Open(Columns columns) {
  return std::make_unique<Cursor>(*this, columns);
}

absl::StatusOr<std::vector<int64_t>> SlabImage::Dropped() {
  if (dropped_.empty()) return dropped_;
  List();
  std::ranges::sort(dropped_);
  std::erase_if(dropped_, [this](int64_t id) {
    return std::ranges::binary_search(places_, id, {}, &Place::id);
  });
  return dropped_;
}

}  // namespace kvtrain
