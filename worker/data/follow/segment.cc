#include "worker/data/follow/segment.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/escaping.h"
#include "kvstore/base/status.h"

namespace kvtrain {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ArrivedFile, path, id, name, stamp)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Prefix, examples, digest, digest_before_last)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Segment, file, marks, start, end, is_last)

absl::StatusOr<Segment> Segment::FromJson(const std::string& text) try {
  auto segment = nlohmann::json::parse(text).get<Segment>();
  absl::CUnescape(std::string(segment.file.path), &segment.file.path);
  return segment;
} catch (const nlohmann::json::exception& error) {
  return absl::InternalError(absl::StrCat("a worker sent a malformed segment: ", error.what()));
}

// A path need not be UTF-8, which JSON must.
std::string Segment::ToJson() const {
  Segment escaped = *this;
  escaped.file.path = absl::CEscape(file.path);
  return nlohmann::json(escaped).dump();
}

absl::Status SegmentReader::Read(const Segment& segment, Dataset& data,
                                 const OnProgress& on_progress) {
  std::unique_ptr<ExampleReader> reader = std::move(reader_);
  if (!reader || stamp_ != segment.file.stamp || path_ != segment.file.path ||
      reader->prefix().examples > segment.start.examples) {
    KVTRAIN_ASSIGN(reader, format_.Open(segment.file.path, segment.marks));
    stamp_ = segment.file.stamp;
    path_ = segment.file.path;
  }
  data.ClearLike(data);
  ProgressCounter progress(on_progress);
  for (Example example; reader->prefix().examples < segment.end.examples; progress.Add()) {
    KVTRAIN_ASSIGN(const bool found, reader->Next(example));
    if (!found) break;
    if (reader->prefix().examples > segment.start.examples) data.Append(example);
  }
  if (reader->prefix() != segment.end)
    return Invalid(segment.file.path, ": it has changed since it was checked");
  if (!segment.is_last) reader_ = std::move(reader);
  return absl::OkStatus();
}

}  // namespace kvtrain
