#include "kvstore/client/gather_operation.h"

#include <algorithm>
#include <utility>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/gather_frames.h"

namespace kvtrain {
namespace {

struct GatherPiece {
  GatherPieceHeader header;
  std::string_view bytes;
};

// By rank. The pieces point into the operation's reply.
absl::StatusOr<std::vector<std::optional<GatherPiece>>> ReadPieces(
    size_t workers, const GatherOperation& operation) {
  const auto malformed = [&] {
    return absl::InternalError(absl::StrCat("a malformed reply to ", operation.Label()));
  };
  const Bytes& frame = operation.reply_frame();
  std::string_view rest(reinterpret_cast<const char*>(frame.data()), frame.size());
  std::vector<std::optional<GatherPiece>> pieces(workers);
  while (!rest.empty()) {
    if (rest.size() < sizeof(GatherEntryHeader)) return malformed();
    const auto [rank, bytes] = LoadAt<GatherEntryHeader>(rest.data());
    rest.remove_prefix(sizeof(GatherEntryHeader));
    if (rank >= workers || bytes < sizeof(GatherPieceHeader) || bytes > rest.size()) {
      return malformed();
    }
    pieces[rank] = {LoadAt<GatherPieceHeader>(rest.data()),
                    rest.substr(0, bytes).substr(sizeof(GatherPieceHeader))};
    rest.remove_prefix(bytes);
  }
  return pieces;
}

}  // namespace

GatherOperation::GatherOperation(Key& new_key) {
  Reset(proto::Request::EXCHANGE, &new_key);
  parts.push_back({key->layout.PartitionOfChunk(0)});
  pull.emplace();
}

void GatherOperation::AddPiece(uint64_t total, uint64_t round, std::string_view piece) {
  push = PushSpec{.has_gradient = true};
  parts[0].bytes = sizeof(GatherPieceHeader) + piece.size();
  std::byte* const frame = payload.Prepare(parts[0].bytes, key->arena);
  StoreAt(frame, 0, GatherPieceHeader{total, round});
  std::ranges::copy(std::as_bytes(std::span(piece)), frame + sizeof(GatherPieceHeader));
}

absl::Status GatherOperation::Absorb(const Part& /*part*/, const proto::Reply& /*reply*/,
                                     const Bytes& frame) {
  reply_frame_ = frame;
  return absl::OkStatus();
}

Gather::Gather(size_t workers, std::string_view own, size_t piece_bytes)
    : own_(own), piece_bytes_(piece_bytes), entries_(workers), totals_(workers) {}

std::shared_ptr<GatherOperation> Gather::NextRound(Key& key) const {
  auto round = std::make_shared<GatherOperation>(key);
  const size_t sent = std::min(rounds_ * piece_bytes_, own_.size());
  round->AddPiece(own_.size(), rounds_, own_.substr(sent, piece_bytes_));
  return round;
}

absl::Status Gather::Take(const GatherOperation& round) {
  KVTRAIN_ASSIGN(const auto pieces, ReadPieces(entries_.size(), round));
  for (size_t rank = 0; rank < entries_.size(); ++rank) {
    const std::optional<GatherPiece>& piece = pieces[rank];
    if (!piece) {
      if (AwaitsPieceOf(rank)) entries_[rank].reset();
      continue;
    }
    if (piece->header.round != rounds_) {
      return Invalid(round.key->layout.Label(), ": calls under one tag must not overlap");
    }
    if (rounds_ == 0) {
      entries_[rank].emplace();
      totals_[rank] = piece->header.total;
    }
    if (AwaitsPieceOf(rank)) entries_[rank]->append(piece->bytes);
  }
  ++rounds_;
  return absl::OkStatus();
}

bool Gather::done() const {
  for (size_t rank = 0; rank < entries_.size(); ++rank) {
    if (AwaitsPieceOf(rank)) return false;
  }
  return rounds_ > 0;
}

bool Gather::AwaitsPieceOf(size_t rank) const {
  return entries_[rank] && entries_[rank]->size() < totals_[rank];
}

absl::StatusOr<Gather::Entries> LastGather(size_t workers, const GatherOperation& read) {
  KVTRAIN_ASSIGN(const auto pieces, ReadPieces(workers, read));
  Gather::Entries entries(workers);
  for (size_t rank = 0; rank < workers; ++rank) {
    const std::optional<GatherPiece>& piece = pieces[rank];
    if (!piece) continue;
    if (piece->header.round != 0 || piece->header.total != piece->bytes.size()) {
      return Invalid(read.key->layout.Label(), ": servers keep a result only if each entry has ",
                     "at most ", MaxGatherPieceBytes(workers), " bytes");
    }
    entries[rank] = piece->bytes;
  }
  return entries;
}

}  // namespace kvtrain
