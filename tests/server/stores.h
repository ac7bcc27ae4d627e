// Drives stores directly, and reads their images.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "server/storage/store.h"
#include "tests/support/checks.h"

namespace kvtrain {

// By id: the step that last touched a row, or 0 if that is not kept, and its bytes.
using ImageRows = std::map<int64_t, std::pair<uint64_t, std::string>>;

inline std::string TextOfFrame(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes RowsFrame(const Ids& ids, const Floats& values = {}) {
  std::string bytes(reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(uint64_t));
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return CopyOf(bytes.data(), bytes.size());
}

inline std::string AnswerOf(Store& store, const PullSpec& pull, const Bytes& ids = {},
                            uint64_t version = 0) {
  proto::Reply reply;
  const std::string frame = TextOfFrame(store.Read(pull, ids, version, reply));
  return reply.SerializeAsString() + frame;
}

// Adds a source's rows to `rows`, and takes away those that it has dropped.
inline ImageRows RowsOf(RowSource& source, ImageRows rows = {}) {
  ImageRows own;
  const std::unique_ptr<RowCursor> cursor = source.Open(RowSource::Columns::kAll);
  for (RowBatch batch; cursor->Next(batch).ok() && batch.size() > 0;) {
    for (size_t i = 0; i < batch.size(); ++i) {
      EXPECT_TRUE(own.empty() || own.rbegin()->first < batch.ids[i]);
      own[batch.ids[i]] = {batch.touched.empty() ? 0 : batch.touched[i],
                           {reinterpret_cast<const char*>(batch.row(i)), batch.row_bytes}};
    }
  }
  EXPECT_EQ(Must(source.Count()), own.size());
  for (const int64_t id : Must(source.Dropped())) {
    EXPECT_FALSE(own.contains(id));
    rows.erase(id);
  }
  own.merge(rows);
  return own;
}

inline absl::Status CopyStore(Store& from, Store& to) {
  const ShardImage image = from.Cut(Cutting::kReplica);
  KVTRAIN_TRY(to.BeginRestore(image, Restoring::kReplica));
  for (const RowKind kind : {RowKind::kRows, RowKind::kCandidates}) {
    if (!image.rows) break;
    const auto cursor =
        (kind == RowKind::kRows ? image.rows : image.candidates)->Open(RowSource::Columns::kAll);
    for (RowBatch batch; cursor->Next(batch).ok() && batch.size() > 0;) {
      KVTRAIN_TRY(to.RestoreRows(kind, batch));
    }
  }
  to.EndRestore();
  return absl::OkStatus();
}

}  // namespace kvtrain
