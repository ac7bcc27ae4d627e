#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "kvstore/format/shard_image.h"
#include "server/storage/memory/image_memory.h"
#include "server/storage/memory/recency.h"
#include "server/storage/memory/row_slab.h"
#include "server/storage/memory/slot_set.h"

namespace kvtrain {

class SlabImage;

// Rows that one thread changes while others read images of them. That thread holds the mutex for
// every change but one to a row's bytes, before which it has each image preserve the row.
struct SharedSlab {
  SharedSlab(size_t row_bytes, bool has_recency) : slab(row_bytes), has_recency(has_recency) {}

  std::mutex mutex;
  RowSlab slab;
  const bool has_recency;
  Recency recency;
  std::vector<SlabImage*> images;
};

// Some rows of a slab, as they were when it was made. It copies a row only when that is about to
// change, so that making it takes no time and little memory.
class SlabImage final : public RowSource {
 public:
  // `slots` has `count` slots that are in use, and may have free ones. `charge` may be null.
  SlabImage(std::shared_ptr<SharedSlab> shared, SlotSet slots, uint64_t count,
            std::vector<int64_t> dropped, std::unique_ptr<ImageMemory::Charge> charge);
  ~SlabImage() override;

  absl::StatusOr<uint64_t> Count() override { return count_; }
  std::unique_ptr<RowCursor> Open(Columns columns) override;
  absl::StatusOr<std::vector<int64_t>> Dropped() override;

  // The caller of these holds the mutex. Preserve precedes a row's change or removal, Exclude
  // follows its addition, and ChargePreserved follows any number of Preserves.
  void Preserve(uint32_t slot, uint64_t id);
  void Exclude(uint32_t slot) { unchanged_.Remove(slot); }
  void ChargePreserved();
  bool is_charged() const { return charge_ != nullptr; }

 private:
  class Cursor;

  struct Place {
    int64_t id;
    uint32_t slot;
  };

  // Fills `places_`, unless that has been done.
  void List();
  void Read(size_t first, Columns columns, RowBatch& batch);

  const std::shared_ptr<SharedSlab> shared_;
  const uint64_t count_;
  const size_t row_bytes_;
  std::vector<int64_t> dropped_;
  const std::unique_ptr<ImageMemory::Charge> charge_;
  size_t charged_rows_ = 0;
  // The slots that still hold this image's rows.
  SlotSet unchanged_;
  // The other rows, each followed by the step that last touched it.
  RowSlab preserved_;
  // By id.
  std::vector<Place> places_;
};

}  // namespace kvtrain
