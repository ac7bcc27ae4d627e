// The calls of Table that set, delete and look for rows outside its rounds.
#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "kvstore/client/row_routes.h"
#include "kvstore/client/session.h"
#include "kvstore/client/state_operations.h"
#include "kvstore/client/tensor_access.h"
#include "kvstore/kvstore.h"

namespace kvtrain {
namespace {

// A call is cut into requests of at most this many bytes of ids and rows, which bounds the memory
// that it takes on a server.
constexpr size_t kRowRequestBytes = 16 << 20;

size_t RowsPerRequest(const KeyLayout& layout) {
  return kRowRequestBytes / (sizeof(uint64_t) + layout.WorkingBytes(layout.row_width()));
}

template <typename T>
std::span<const T> PieceOf(std::span<const T> all, size_t first, size_t most) {
  return all.subspan(first, std::min(most, all.size() - first));
}

// Asks which of some ids have a stored row.
class PresenceRead final : public Operation {
 public:
  absl::Status Start(Key& table, std::span<const uint64_t> ids) {
    Reset(proto::Request::EXCHANGE, &table);
    pull = PullSpec{proto::Pull::PRESENCE};
    KVTRAIN_TRY(routes_.Assign(table.layout, ids));
    replies_.resize(table.layout.partitions());
    std::byte* const frames =
        payload.Prepare(routes_.distinct_count() * sizeof(uint64_t), table.arena);
    size_t offset = 0;
    for (uint32_t partition = 0; partition < replies_.size(); ++partition) {
      const std::span<const std::byte> frame = std::as_bytes(routes_.IdsOf(partition));
      if (frame.empty()) continue;
      std::ranges::copy(frame, frames + offset);
      parts.push_back({.partition = partition, .offset = offset, .bytes = frame.size()});
      offset += frame.size();
    }
    return absl::OkStatus();
  }

  absl::Status Absorb(const Part& part, const proto::Reply& /*reply*/,
                      const Bytes& frame) override {
    if (frame.size() != routes_.IdsOf(part.partition).size()) {
      return absl::DataLossError(key->layout.Label() + ": a server's reply does not fit the ids");
    }
    replies_[part.partition] = frame;
    return absl::OkStatus();
  }

  // Call it once the operation is done.
  void AppendAnswers(std::vector<bool>& stored) const {
    for (const auto& [partition, index] : routes_.places()) {
      stored.push_back(replies_[partition].data()[index] != std::byte{0});
    }
  }

 private:
  RowRoutes routes_;
  // By partition.
  std::vector<Bytes> replies_;
};

// Writes `width` values for each id that `order` names, and nothing to a partition that has none.
absl::Status WriteInRequests(Session& session, Key& table, proto::Write::Subject subject,
                             std::span<const uint64_t> ids, std::span<const size_t> order,
                             const std::byte* rows, size_t width) {
  KVTRAIN_TRY(
      session.Run([&](Catalog& /*catalog*/) -> Catalog::Prepared { return AwaitOwnPushes(table); })
          .status());
  proto::Write write;
  write.set_subject(subject);
  const size_t most = RowsPerRequest(table.layout);
  for (size_t first = 0; first < order.size(); first += most) {
    const auto request = std::make_shared<StateWrite>(table, write);
    KVTRAIN_TRY(request->PlaceOrderedRows(ids, PieceOf(order, first, most), rows, width));
    std::erase_if(request->parts, [](const Operation::Part& part) { return part.bytes == 0; });
    KVTRAIN_TRY(
        session.Run([&](Catalog& /*catalog*/) -> Catalog::Prepared { return request; }).status());
  }
  return absl::OkStatus();
}

}  // namespace

size_t Table::dim() const { return (*session_->FindKey(name_))->layout.row_width(); }

absl::Status Table::assign(std::span<const uint64_t> ids, ConstTensor rows) {
  KVTRAIN_ASSIGN(Key* const table, session_->FindKey(name_));
  const KeyLayout& layout = table->layout;
  KVTRAIN_TRY(CheckTensor(layout, "the value", rows, ids.size() * layout.row_width()));
  KVTRAIN_ASSIGN(const std::vector<size_t> order, OrderOfWrite(layout, ids));
  TensorAccess access;
  const std::byte* const values = access.ReadToHost(rows);
  KVTRAIN_TRY(CheckDevice(rows.device));
  return WriteInRequests(*session_, *table, proto::Write::SOME_VALUES, ids, order, values,
                         layout.row_width());
}

absl::Status Table::erase(std::span<const uint64_t> ids) {
  KVTRAIN_ASSIGN(Key* const table, session_->FindKey(name_));
  std::vector<size_t> order = RisingOrder(ids);
  const auto same_id = [&](size_t a, size_t b) { return ids[a] == ids[b]; };
  order.erase(std::unique(order.begin(), order.end(), same_id), order.end());
  return WriteInRequests(*session_, *table, proto::Write::DELETION, ids, order, nullptr, 0);
}

absl::StatusOr<std::vector<bool>> Table::contains(std::span<const uint64_t> ids) {
  KVTRAIN_ASSIGN(Key* const table, session_->FindKey(name_));
  std::vector<bool> stored;
  stored.reserve(ids.size());
  const size_t most = RowsPerRequest(table->layout);
  for (size_t first = 0; first < ids.size(); first += most) {
    const auto read = std::make_shared<PresenceRead>();
    KVTRAIN_TRY(read->Start(*table, PieceOf(ids, first, most)));
    KVTRAIN_TRY(
        session_->Run([&](Catalog& /*catalog*/) -> Catalog::Prepared { return read; }).status());
    read->AppendAnswers(stored);
  }
  return stored;
}

}  // namespace kvtrain
