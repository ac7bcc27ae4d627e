#include "kvstore/client/routed_lookup.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/collection_frames.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

void DecodeFloats(Encoding encoding, const std::byte* in, size_t count, float* out) {
  if (encoding == Encoding::kFloat32) {
    std::memcpy(out, in, count * sizeof(float));
  } else {
    cpu::Decode({encoding}, in, count, {}, out);
  }
}

}  // namespace

bool Lookup::is_of(std::span<const FeatureIds> features) const {
  if (features.size() != features_.size()) return false;
  for (size_t number = 0; number < features.size(); ++number) {
    const auto& [table, given, padding] = features[number];
    if (table != features_[number].table || given.size() != features_[number].count) return false;
    const std::span<const int32_t> planned = places(number);
    for (size_t i = 0; i < given.size(); ++i) {
      const bool is_padding = given[i] == padding;
      if (is_padding != (planned[i] == kNoRow)) return false;
      if (!is_padding && ids(table)[planned[i]] != given[i]) return false;
    }
  }
  return true;
}

RoutedLookup::RoutedLookup(Key& key, std::span<Key* const> tables)
    : key_(key), table_keys_(tables), routes_(tables.size()), versions_(key.layout.partitions()) {
  tables_.resize(tables.size());
  for (Fetch& fetch : fetches_) fetch.lookup = this;
}

absl::Status RoutedLookup::Plan(std::span<const FeatureIds> features) {
  fetched.reset();
  fetch_count_ = 0;
  features_.clear();
  size_t places = 0;
  for (const FeatureIds& feature : features) {
    if (feature.table >= tables_.size()) {
      return Invalid(key_.layout.Label(), " has no table number ", feature.table);
    }
    features_.push_back({feature.table, places, feature.ids.size()});
    places += feature.ids.size();
  }
  places_.resize(places);

  size_t values = 0;
  for (size_t table = 0; table < tables_.size(); ++table) {
    KVTRAIN_TRY(PlanTable(table, features));
    tables_[table].first = values;
    values += tables_[table].ids.size() * tables_[table].width;
  }
  for (uint32_t partition = 0; partition < key_.layout.partitions(); ++partition) {
    if (const size_t bytes = FrameBytes(partition, Encoding::kFloat32); bytes > kMaxFrameBytes) {
      return Invalid(key_.layout.Label(), ": one call may move at most ", kMaxFrameBytes,
                     " bytes of one partition, not ", bytes);
    }
  }
  rows_.resize(values);
  return absl::OkStatus();
}

absl::Status RoutedLookup::PlanTable(size_t table, std::span<const FeatureIds> features) {
  bool has_feature = false;
  joined_.clear();
  for (const FeatureIds& feature : features) {
    if (feature.table != table) continue;
    has_feature = true;
    const auto added = joined_.insert(joined_.end(), feature.ids.begin(), feature.ids.end());
    if (!feature.padding) continue;
    joined_.erase(std::remove(added, joined_.end(), *feature.padding), joined_.end());
  }
  const KeyLayout& layout = table_keys_[table]->layout;
  RowRoutes& routes = routes_[table];
  KVTRAIN_TRY(routes.Assign(layout, joined_));
  tables_[table] = {.ids = {routes.IdsOf(0).data(), routes.distinct_count()},
                    .width = layout.row_width(),
                    .has_feature = has_feature};

  const RowRoutes::Place* next = routes.places().data();
  for (size_t number = 0; number < features.size(); ++number) {
    const FeatureIds& feature = features[number];
    if (feature.table != table) continue;
    int32_t* place = places_.data() + features_[number].first;
    for (const uint64_t id : feature.ids) {
      if (id == feature.padding) {
        *place++ = kNoRow;
        continue;
      }
      *place++ = static_cast<int32_t>(FirstOf(table, next->partition) + next->index);
      ++next;
    }
  }
  return absl::OkStatus();
}

size_t RoutedLookup::FirstOf(size_t table, uint32_t partition) const {
  return routes_[table].IdsOf(partition).data() - tables_[table].ids.data();
}

size_t RoutedLookup::FrameBytes(uint32_t partition, std::optional<Encoding> rows) const {
  size_t bytes = CountsBytes(key_.layout);
  for (size_t table = 0; table < tables_.size(); ++table) {
    bytes += routes_[table].IdsOf(partition).size() *
             (sizeof(uint64_t) + (rows ? EncodedBytes(*rows, tables_[table].width) : 0));
  }
  return bytes;
}

template <typename WriteRows>
void RoutedLookup::WriteFrames(std::optional<Encoding> rows, Operation& operation,
                               WriteRows write_rows) const {
  size_t total = 0;
  for (uint32_t partition = 0; partition < key_.layout.partitions(); ++partition) {
    const size_t bytes = FrameBytes(partition, rows);
    // A push goes to every partition, since each has rounds of its own.
    if (!rows && bytes == CountsBytes(key_.layout)) continue;
    operation.parts.push_back({.partition = partition, .offset = total, .bytes = bytes});
    total += bytes;
  }
  std::byte* const frames = operation.payload.Prepare(total, key_.arena);
  for (const Operation::Part& part : operation.parts) {
    std::byte* const frame = frames + part.offset;
    std::byte* out = frame + CountsBytes(key_.layout);
    for (size_t table = 0; table < tables_.size(); ++table) {
      const std::span<const uint64_t> ids = routes_[table].IdsOf(part.partition);
      StoreCount(key_.layout, frame, table,
                 tables_[table].has_feature ? static_cast<uint32_t>(ids.size()) : kTableLeftOut);
      if (ids.empty()) continue;
      std::memcpy(out, ids.data(), ids.size_bytes());
      out += ids.size_bytes();
      if (!rows) continue;
      write_rows(table, part.partition, out);
      out += ids.size() * EncodedBytes(*rows, tables_[table].width);
    }
  }
}

uint64_t RoutedLookup::WritePush(std::span<const float> gradient,
                                 absl::FunctionRef<Random(size_t)> rounding,
                                 Operation& push) const {
  if (std::ranges::none_of(tables_, &PlannedTable::has_feature)) push.push->has_gradient = false;
  const Encoding encoding = push.push->codec.encoding;
  uint64_t marked = 0;
  WriteFrames(encoding, push, [&](size_t table, uint32_t partition, std::byte* out) {
    const size_t width = tables_[table].width;
    const std::span<const uint64_t> ids = routes_[table].IdsOf(partition);
    const float* row = &gradient[tables_[table].first + FirstOf(table, partition) * width];
    if (encoding == Encoding::kFloat32) {
      std::memcpy(out, row, ids.size() * width * sizeof(float));
      return;
    }
    const size_t row_bytes = EncodedBytes(encoding, width);
    const Random random = rounding(table);
    for (size_t i = 0; i < ids.size(); ++i) {
      const Codec codec{.encoding = encoding, .seed = random.Fork(ids[i]).Bits()};
      marked +=
          cpu::Encode(codec, row + i * width, width, nullptr, out + i * row_bytes).marked_blocks;
    }
    push.bytes_saved += ids.size() * (width * sizeof(float) - row_bytes);
  });
  return marked;
}

std::shared_ptr<Operation> RoutedLookup::StartFetch(const PullSpec& pull, bool again) {
  Fetch& fetch = fetches_[fetch_count_++];
  fetch.Reset(proto::Request::EXCHANGE, &key_);
  fetch.pull = pull;
  fetch.again = again;
  WriteFrames(std::nullopt, fetch, [](size_t /*table*/, uint32_t /*partition*/, std::byte*) {});
  return {shared_from_this(), &fetch};
}

uint64_t RoutedLookup::Fetch::ViewVersion(const Part& part) const {
  return again ? lookup->versions_[part.partition] : 0;
}

absl::Status RoutedLookup::Fetch::Absorb(const Part& part, const proto::Reply& reply,
                                         const Bytes& frame) {
  KVTRAIN_TRY(FollowCodec(reply));
  const Encoding encoding = pull->encoding;
  size_t taken = 0;
  if (reply.difference()
          ? !again || !lookup->TakeChangedRows(part.partition, encoding, frame, taken)
          : !lookup->TakeAllRows(part.partition, encoding, frame, taken)) {
    return absl::DataLossError(key->layout.Label() + ": a server's reply does not fit the rows");
  }
  lookup->versions_[part.partition] = reply.view_version();
  bytes_saved += taken * sizeof(float) - EncodedBytes(encoding, taken);
  return absl::OkStatus();
}

bool RoutedLookup::TakeAllRows(uint32_t partition, Encoding encoding, const Bytes& frame,
                               size_t& taken) {
  for (size_t table = 0; table < tables_.size(); ++table) {
    const size_t width = tables_[table].width;
    const size_t count = routes_[table].IdsOf(partition).size() * width;
    if (count == 0) continue;
    if (EncodedBytes(encoding, taken + count) > frame.size()) return false;
    DecodeFloats(encoding, frame.data() + EncodedBytes(encoding, taken), count,
                 &rows(table)[FirstOf(table, partition) * width]);
    taken += count;
  }
  return EncodedBytes(encoding, taken) == frame.size();
}

bool RoutedLookup::TakeChangedRows(uint32_t partition, Encoding encoding, const Bytes& frame,
                                   size_t& taken) {
  if (frame.empty()) return true;
  const size_t id_bytes = FrameBytes(partition, std::nullopt) - CountsBytes(key_.layout);
  size_t offset = BitmapBytes(id_bytes / sizeof(uint64_t));
  if (offset > frame.size()) return false;
  size_t bit = 0;
  for (size_t table = 0; table < tables_.size(); ++table) {
    const size_t width = tables_[table].width;
    const size_t row_bytes = EncodedBytes(encoding, width);
    const size_t count = routes_[table].IdsOf(partition).size();
    float* const first = rows(table).data() + FirstOf(table, partition) * width;
    for (size_t i = 0; i < count; ++i, ++bit) {
      if (((LoadAt<uint8_t>(frame.data(), bit / 8) >> (bit % 8)) & 1) == 0) continue;
      if (row_bytes > frame.size() - offset) return false;
      DecodeFloats(encoding, frame.data() + offset, width, first + i * width);
      offset += row_bytes;
      taken += width;
    }
  }
  return offset == frame.size();
}

}  // namespace kvtrain
