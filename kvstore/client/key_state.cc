// The calls of KVStore and Table that read or set a key's state outside its rounds.
#include <algorithm>
#include <numeric>
#include <utility>

#include "kvstore/client/session.h"
#include "kvstore/client/state_operations.h"
#include "kvstore/client/tensor_access.h"
#include "kvstore/kvstore.h"

namespace kvtrain {
namespace {

using proto::Pull;
using proto::Write;
using PreparedWrite = absl::StatusOr<std::shared_ptr<StateWrite>>;

absl::StatusOr<std::shared_ptr<StateRead>> RunRead(Session& session, std::string_view name,
                                                   Pull::Subject subject) {
  KVTRAIN_ASSIGN(const auto read, session.Run([&](Catalog& catalog) -> Catalog::Prepared {
    KVTRAIN_ASSIGN(Key* const key, catalog.FindKey(name));
    KVTRAIN_TRY(CheckPull(key->layout, {subject, key->layout.working().encoding}));
    return std::make_shared<StateRead>(*key, subject);
  }));
  return std::static_pointer_cast<StateRead>(read);
}

absl::Status RunWrite(Session& session, std::string_view name,
                      absl::FunctionRef<PreparedWrite(Key&)> prepare) {
  KVTRAIN_ASSIGN(Key* const key, session.FindKey(name));
  KVTRAIN_TRY(
      session.Run([&](Catalog& /*catalog*/) -> Catalog::Prepared { return AwaitOwnPushes(*key); })
          .status());
  return session.Run([&](Catalog& /*catalog*/) -> Catalog::Prepared { return prepare(*key); })
      .status();
}

std::shared_ptr<StateWrite> StartWrite(Key& key, Write::Subject subject) {
  Write write;
  write.set_subject(subject);
  return std::make_shared<StateWrite>(key, write);
}

PreparedWrite WriteRows(Key& key, Write::Subject subject, const RowSparse& given) {
  const KeyLayout& layout = key.layout;
  const bool dense = layout.is_dense();
  if (dense && (layout.spec().shape().empty() || layout.values() == 0)) {
    return Invalid(layout.Label(), " has no rows");
  }
  const size_t width = dense ? layout.values() / layout.spec().shape(0) : layout.row_width();
  KVTRAIN_TRY(CheckTensor(layout, "the value", given.rows, given.ids.size() * width));
  TensorAccess access;
  const std::byte* rows = access.ReadToHost(given.rows);
  KVTRAIN_TRY(CheckDevice(given.rows.device));
  const std::shared_ptr<StateWrite> write = StartWrite(key, subject);
  KVTRAIN_TRY(dense ? write->PlaceDenseRows(given.ids, rows)
                    : write->PlaceRows(given.ids, rows, width));
  return write;
}

absl::Status Misfit(const KeyLayout& layout) {
  return absl::DataLossError(layout.Label() + ": a server's reply does not fit the key");
}

// Each chunk's reply holds `arrays` arrays. This joins them into as many arrays of the key's size,
// with zeros for a chunk that has none.
absl::Status JoinChunks(const StateRead& read, size_t arrays, std::byte* out) {
  const KeyLayout& layout = read.key->layout;
  for (uint64_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    const Bytes& frame = read.answers()[chunk].frame;
    if (frame.empty()) continue;
    const size_t bytes = layout.WorkingBytes(layout.ChunkValues(chunk));
    if (frame.size() != arrays * bytes) return Misfit(layout);
    for (size_t array = 0; array < arrays; ++array) {
      std::copy_n(frame.data() + array * bytes, bytes,
                  out + layout.WorkingBytes(array * layout.values() + layout.ChunkStart(chunk)));
    }
  }
  return absl::OkStatus();
}

absl::Status JoinRows(const StateRead& read, OptimizerState& state) {
  const size_t row_bytes = read.key->layout.WorkingBytes(state.width);
  std::vector<std::pair<uint64_t, const std::byte*>> rows;
  for (const auto& [header, frame] : read.answers()) {
    // An asynchronous first step may not have reached every partition.
    if (header.width() != state.width) continue;
    const size_t count = frame.size() / (sizeof(uint64_t) + row_bytes);
    if (frame.size() != count * (sizeof(uint64_t) + row_bytes)) return Misfit(read.key->layout);
    for (size_t i = 0; i < count; ++i) {
      rows.emplace_back(LoadAt<uint64_t>(frame.data(), i),
                        frame.data() + count * sizeof(uint64_t) + i * row_bytes);
    }
  }
  std::sort(rows.begin(), rows.end());
  state.ids.reserve(rows.size());
  state.values.reserve(rows.size() * row_bytes);
  for (const auto& [id, row] : rows) {
    state.ids.push_back(id);
    state.values.insert(state.values.end(), row, row + row_bytes);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Table::replace(std::span<const uint64_t> ids, ConstTensor rows) {
  return RunWrite(*session_, name_, [&](Key& key) {
    return WriteRows(key, Write::ALL_VALUES, {ids, rows});
  });
}

absl::Status KVStore::assign(std::string_view key, const RowSparse& rows) {
  return RunWrite(*session_, key,
                  [&](Key& found) { return WriteRows(found, Write::SOME_VALUES, rows); });
}

absl::Status KVStore::assign(std::string_view key, ConstTensor value) {
  return RunWrite(*session_, key, [&](Key& found) -> PreparedWrite {
    const KeyLayout& layout = found.layout;
    if (layout.is_table()) return Invalid(layout.Label(), " is assigned by ids");
    KVTRAIN_TRY(CheckTensor(layout, "the value", value, layout.values()));
    if (!layout.is_dense()) {
      std::vector<uint64_t> ids(layout.spec().shape(0));
      std::iota(ids.begin(), ids.end(), 0);
      return WriteRows(found, Write::SOME_VALUES, {ids, value});
    }
    TensorAccess access;
    const std::shared_ptr<StateWrite> write = StartWrite(found, Write::ALL_VALUES);
    write->PlaceArrays(access.ReadToHost(value), 1);
    KVTRAIN_TRY(CheckDevice(value.device));
    return write;
  });
}

absl::StatusOr<std::vector<uint64_t>> KVStore::changed_rows(std::string_view key) {
  KVTRAIN_ASSIGN(const auto read, RunRead(*session_, key, Pull::CHANGED_IDS));
  std::vector<uint64_t> ids;
  for (const auto& [header, frame] : read->answers()) {
    for (size_t i = 0; i < frame.size() / sizeof(uint64_t); ++i) {
      ids.push_back(LoadAt<uint64_t>(frame.data(), i));
    }
  }
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

absl::StatusOr<OptimizerState> KVStore::optimizer_state(std::string_view key) {
  KVTRAIN_ASSIGN(const auto read, RunRead(*session_, key, Pull::OPTIMIZER_STATE));
  const KeyLayout& layout = read->key->layout;
  Write latest;
  for (const auto& [header, frame] : read->answers()) {
    if (header.steps() > latest.state().steps()) *latest.mutable_state() = header;
  }
  if (latest.state().steps() == 0) return OptimizerState();
  KVTRAIN_TRY(CheckWrite(layout, latest));
  const proto::StateHeader& header = latest.state();
  OptimizerState state{optim::OptimizerAt(header.kind()), header.steps(), header.width()};
  if (layout.is_dense()) {
    state.values.resize(layout.WorkingBytes(state.width * layout.values()));
    KVTRAIN_TRY(JoinChunks(*read, state.width, state.values.data()));
  } else if (state.width > 0) {
    KVTRAIN_TRY(JoinRows(*read, state));
  }
  return state;
}

absl::Status KVStore::set_optimizer_state(std::string_view key, const OptimizerState& state) {
  return RunWrite(*session_, key, [&](Key& found) -> PreparedWrite {
    const KeyLayout& layout = found.layout;
    Write described;
    described.set_subject(Write::OPTIMIZER_STATE);
    proto::StateHeader& header = *described.mutable_state();
    header.set_kind(state.optimizer ? static_cast<uint32_t>(state.optimizer->index()) : 0);
    header.set_steps(state.optimizer ? state.steps : 0);
    header.set_width(state.width);
    KVTRAIN_TRY(CheckWrite(layout, described));
    const size_t count = state.width * (layout.is_dense() ? layout.values() : state.ids.size());
    if (state.values.size() != layout.WorkingBytes(count)) {
      return Invalid(layout.Label(), ": ", count, " values of optimizer state cannot be ",
                     state.values.size(), " bytes");
    }
    const auto write = std::make_shared<StateWrite>(found, described);
    if (layout.is_dense()) {
      write->PlaceArrays(state.values.data(), state.width);
    } else {
      KVTRAIN_TRY(write->PlaceRows(state.ids, state.values.data(), state.width));
    }
    return write;
  });
}

absl::StatusOr<Residuals> KVStore::residuals(std::string_view key) {
  std::unique_lock lock = session_->Lock();
  KVTRAIN_TRY(session_->CheckOpen());
  KVTRAIN_ASSIGN(const Key* const declared, session_->catalog.FindKey(key));
  const Key& found = *declared;
  // The servers use no residual for a key that they step, so no request is needed.
  std::shared_ptr<StateRead> read;
  if (!found.setting || !found.layout.is_dense()) {
    lock.unlock();
    const Pull::Subject subject = rank() == 0 ? Pull::RESIDUAL : Pull::SQUARED_NORM;
    KVTRAIN_ASSIGN(read, RunRead(*session_, key, subject));
    lock = session_->Lock();
  }
  Residuals residuals{found.loaded_residual};
  if (found.residual.size() > 0) {
    residuals.worker.resize(found.residual.size());
    found.residual.Download(found.residual.size(), residuals.worker.data());
    KVTRAIN_TRY(CheckDevice(found.residual.device()));
  }
  const auto has_frame = [](const StateRead::Answer& answer) { return !answer.frame.empty(); };
  if (read && !found.residual_dropped && std::ranges::any_of(read->answers(), has_frame)) {
    residuals.server.resize(found.layout.values());
    KVTRAIN_TRY(JoinChunks(*read, 1, reinterpret_cast<std::byte*>(residuals.server.data())));
  }
  return residuals;
}

absl::Status KVStore::set_residuals(std::string_view key, const Residuals& residuals) {
  return RunWrite(*session_, key, [&](Key& found) -> PreparedWrite {
    const KeyLayout& layout = found.layout;
    const std::shared_ptr<StateWrite> write = StartWrite(found, Write::RESIDUAL);
    KVTRAIN_TRY(CheckPull(layout, {Pull::RESIDUAL, Encoding::kFloat32}));
    for (const size_t size : {residuals.worker.size(), residuals.server.size()}) {
      if (size != 0 && size != layout.values()) {
        return Invalid(layout.Label(), ": a residual has ", size, " values, not ", layout.values());
      }
    }
    found.ForgetResidual();
    found.loaded_residual = residuals.worker;
    found.residual_dropped = false;
    write->PlaceArrays(reinterpret_cast<const std::byte*>(residuals.server.data()),
                       residuals.server.empty() ? 0 : 1);
    if (rank() != 0) write->parts.clear();
    return write;
  });
}

}  // namespace kvtrain
